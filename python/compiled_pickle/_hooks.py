"""Runs a function when a library is imported, without ever breaking that import."""

from ._patches import when_imported

__all__ = ["when_imported"]
