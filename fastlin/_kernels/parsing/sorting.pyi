"""The module defines only C functions."""
