"""An OpenAI-compatible server for GGUF models whose replies obey their constraints."""
