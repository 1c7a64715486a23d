"""The public estimators and their base classes."""
