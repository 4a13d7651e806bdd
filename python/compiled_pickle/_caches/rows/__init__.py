"""Stores each call of a transform, so that a later run makes only the calls that are new.

`plans.py` decides for a whole `map` or `filter`, and `shards.py` follows one process's part of it.
"""
