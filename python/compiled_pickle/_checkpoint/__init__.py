"""State dicts without `_orig_mod`, in memory and in files."""
