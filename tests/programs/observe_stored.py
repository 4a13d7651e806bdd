"""Loads the file "stored" without importing the package, and prints what its values do."""

import json
import pickle
from pathlib import Path

loaded = pickle.loads(Path("stored").read_bytes())
import shapes

print(json.dumps({name: shapes.observe(value) for name, value in loaded.items()}))
