"""Languages over bytes: lazy DFAs (lexemes) under a stack. Nothing here knows a vocabulary."""
