"""Conversion of user input: arrays, sparse matrices, data frames and lists."""
