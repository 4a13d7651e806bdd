"""Checks that joblib's reused workers follow the settings."""

import joblib
import compiled_pickle


def datasets_setting():
    return compiled_pickle._settings.current.datasets


def in_worker():
    return joblib.Parallel(2)([joblib.delayed(datasets_setting)()])[0]


assert in_worker() == "torch"
with compiled_pickle.configure(datasets="off"):
    assert in_worker() == "off"
assert in_worker() == "torch"
