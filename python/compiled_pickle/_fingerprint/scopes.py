"""Which values the caller wants a digest of. The core answers None for the others."""

import enum


class Scope(enum.IntEnum):
    """`fingerprint.c` has the same order."""

    ANY = 0
    TORCH = 1  # those that reach PyTorch
    CODE = 2  # those, and any that reach code
