"""Prints the fingerprint of a function that reads a global of this script."""

import sys
import compiled_pickle

k = sys.argv[1]
print(compiled_pickle.fingerprint(lambda: k))
