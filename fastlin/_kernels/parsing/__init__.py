"""Parsers and tokenisers: svmlight, CSV, decimal numbers, text and labels."""
