"""Whether the values in constrained replies are right, and whether `confidence` tells."""
