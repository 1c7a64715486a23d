"""Model selection: cross-validation, regularisation paths and the step size search."""
