"""The model file: its byte layout, its name table, and `save` and `load`."""
