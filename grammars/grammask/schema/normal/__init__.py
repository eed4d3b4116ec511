"""The normal form of a schema: a union of shapes, closed under intersection and complement."""
