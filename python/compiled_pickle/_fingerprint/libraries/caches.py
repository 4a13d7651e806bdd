"""Datasets' streams and joblib's cached functions."""

from ..rules import IGNORE, Method, Rule, Rules

RULES: Rules = {
    # The first is the process's file system clients. Iterating sets the second anew.
    "datasets:IterableDataset": Rule(ignored=["_IterableDataset__hffs_cache", "_state_dict"]),
    "datasets:_BaseExamplesIterable": Rule(ignored=["_state_dict"]),
    # Where a result is kept does not change it.
    "joblib.memory.MemorizedFunc": Rule(
        Method.ATTRIBUTES, lambda cached: {"func": cached.func, "ignore": tuple(cached.ignore)}
    ),
    "joblib.memory.Memory": IGNORE,
}
