"""Constraints in, token masks out."""
