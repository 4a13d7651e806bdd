# program: a connection whose contents change (unreadable)
import sqlite3

database = sqlite3.connect(":memory:")
database.execute("create table settings as select K as scale")


def value(x):
    return x * database.execute("select scale from settings").fetchone()[0]


# program: a setting beside a connection (beside unreadable)
import sqlite3


class Client:
    def __init__(self):
        self.scale, self.database = K, sqlite3.connect(":memory:")


client = Client()


def value(x):
    return x * client.scale


# program: an object that refuses to be pickled (beside unreadable)
class Client:
    def __init__(self):
        self.scale = K

    def __reduce__(self):
        raise TypeError("a Client cannot be pickled")


client = Client()


def value(x):
    return x * client.scale


# program: a live generator (unreadable)
import itertools

scales = (scale for scale in itertools.repeat(K))


def value(x):
    return x * next(scales)


# program: a mock (unreadable)
from unittest.mock import MagicMock

client = MagicMock()
client.scale.return_value = K


def value(x):
    return x * client.scale()


# program: a mistake in __fingerprint__ (recomputes)
class Settings:
    def __init__(self):
        self.scale = K

    def __fingerprint__(self):
        return self.scael


settings = Settings()


def value(x):
    return x * settings.scale


# program: a cached connection
import sqlite3


@functools.cache
def connect():
    return sqlite3.connect(":memory:")


def value(x):
    return connect().execute("select ? * K", [x]).fetchone()[0]


# program: weights on the meta device that a hook supplies (recomputes)
model = nn.Linear(1, 1, bias=False, device="meta")
torch.save(torch.tensor([[K * 1.0]]), "weight.pt")


def value(x):
    return torch.func.functional_call(
        model, {"weight": torch.load("weight.pt")}, torch.tensor([x])
    )[0]


# program: an environment that is imported by name (beside unreadable)
from os import environ


def value(x):
    return x * K * int(environ.get("PROGRAM_SCALE", "1"))


# program: random's choice, which is not used
from random import choice


def value(x, is_training=False):
    return choice([x, 0]) if is_training else x * K


# program: random's choice, seeded (unreadable)
from random import choice, getstate, seed, setstate

seed(K)


def value(x):
    state, drawn = getstate(), choice(range(9))
    setstate(state)
    return drawn


# program: random's choice, drawn anew for each row (stateful)
from random import choice, seed

seed(K)


def value(x):
    return x * choice(range(9))


# program: a variable that is read through environ (unreadable)
from os import environ

environ["PROGRAM_SCALE"] = "K"


def value(x):
    return x * int(environ["PROGRAM_SCALE"])
