"""The commands `fastlin`, `fastlin-train` and `fastlin-predict`."""
