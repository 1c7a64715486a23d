"""The commands that are compatible with LIBLINEAR: `fastlin-train` and `fastlin-predict`."""
