"""Reads and repairs checkpoint files without unpickling them, for `inspect` and `repair`."""
