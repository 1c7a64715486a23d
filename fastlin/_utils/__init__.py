"""General utilities. This is the lowest layer, apart from the exceptions."""
