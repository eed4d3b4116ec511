"""/v1/chat/completions: its request as a job, and pieces as its reply."""
