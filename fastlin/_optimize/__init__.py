"""Convex optimisation: datafits, penalties and solvers.

A `Problem` (problem.py) is the sum of a `Datafit` (datafits/) and a `Penalty` (penalty.py). `solve` (solve.py) passes
it to the `Solver` (primal/, dual/) that `select_solvers` (selection.py) chooses. selection.py imports every
solver, so other modules import it inside the functions that use it, and loading a fitted model imports no solver.

Throughout the package, `coef` is a flat float64 array of length `(n_features + 1) * n_scores`. It holds the `n_scores`
coefficients of each feature in turn, followed by `n_scores` intercepts, which stay zero if no intercept is fitted.
Gradients and steps have the same layout. Names that end in `_ns` are times in nanoseconds on one thread, estimated by
formulas and never measured, so that fits are reproducible.
"""
