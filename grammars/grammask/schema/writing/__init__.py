"""Shapes as lexemes and rules."""
