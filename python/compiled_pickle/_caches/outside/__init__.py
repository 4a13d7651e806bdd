"""Outside inputs: the files, variables and packages that a cached run reads.

They are no part of a value, so they are not in its fingerprint. A run leaves a record of them, and
a later hit stands only if that record still holds. `observation.py` is the way in.
"""
