"""`gramserve check`: what a constraint allows, with no model."""
