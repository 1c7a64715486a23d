"""Encoding of tables of numbers, dates, categories and text as features. This requires the `tables` extra."""

from fastlin.tables.encoder import TableEncoder

__all__ = ["TableEncoder"]
