"""An installed package, which keeps what it reads where no fingerprint looks."""

import functools
from pathlib import Path


def value():
    return "VALUE"


@functools.cache
def remembered(path):
    return Path(path).read_text()


class Registry:
    def __init__(self):
        self.texts = {}

    def get(self, path):
        if path not in self.texts:
            self.texts[path] = Path(path).read_text()
        return self.texts[path]


registry = Registry()
