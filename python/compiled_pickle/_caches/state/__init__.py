"""What a run changes in the program, and how a hit leaves the program in the same state.

`comparison.py` sorts the changes, `effects.py` writes them down and puts them back, and `loads.py`
keys later calls on what a skipped run would have loaded.
"""
