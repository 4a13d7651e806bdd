"""The cache of Hugging Face Datasets. `hooks.py` follows each call, and uses the other modules."""
