"""/v1/responses, stateless: its request as a job, and pieces as its events."""
