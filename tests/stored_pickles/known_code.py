"""Code whose fingerprints are stored for each Python. It never changes, and needs no torch."""

import functools
import math

OFFSET = 3


def helper(x):
    return x + OFFSET


def calling(x, factor=2, *, label="a"):
    return helper(x) * factor * math.pi, label


def looping(rows):
    try:
        return [row for row in rows if row in {1, 2}]
    except TypeError:
        return None


def closing_over(factor):
    return lambda x: x * factor


def decorate(function):
    @functools.wraps(function)
    def decorator(*args):
        return function(*args) + 1

    return decorator


class Scaler:
    limit = 10

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return min(x * self.factor, self.limit)

    @property
    def inverse(self):
        return 1 / self.factor

    @staticmethod
    def identity(x):
        return x


def values():
    return {
        "function": calling,
        "loop": looping,
        "closure": closing_over(2),
        "decorator": decorate(helper),
        "partial": functools.partial(calling, factor=5),
        "class": Scaler,
        "instance": Scaler(2),
        "method": Scaler(2).__call__,
    }
