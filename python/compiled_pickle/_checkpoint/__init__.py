"""State dicts that are free of the wrappers' key segment, in memory and in files."""
