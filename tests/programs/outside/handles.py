"""A module that opens its files as it is imported, before any run."""

import mmap
import sqlite3
import struct

from safetensors import safe_open

DATABASE = sqlite3.connect("t.db")
WEIGHTS = safe_open("w.safetensors", framework="pt")
with open("w.bin", "rb") as file:
    MEMORY = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def total():
    (stored,) = DATABASE.execute("select x from t").fetchone()
    return stored + WEIGHTS.get_tensor("w").item() + struct.unpack("f", MEMORY)[0]
