"""Front ends: regexes, GBNF, Lark, triggers and structural tags."""
