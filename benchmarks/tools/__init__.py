"""Whether a model makes the right tool calls, on the Berkeley Function Calling Leaderboard."""
