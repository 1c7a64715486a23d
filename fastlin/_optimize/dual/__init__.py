"""Dual coordinate descent, for in-memory problems whose penalty is `|w|^2 / 2`."""
