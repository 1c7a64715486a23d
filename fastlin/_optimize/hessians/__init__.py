"""Hessians of the objective: explicit and factored, or matrix-free."""
