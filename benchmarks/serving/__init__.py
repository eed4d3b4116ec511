"""Whole requests over HTTP, beside any OpenAI-compatible peer. See docs/performance.md."""
