"""Front ends: regexes, GBNF, triggers and structural tags."""
