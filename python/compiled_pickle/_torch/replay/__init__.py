"""Captures the frames that Dynamo compiles, and gives stored ones what they need of torch.

All of this is written against torch 2.13. What it does not recognise, it refuses to store.
`runtime.py` and `linking.py` serve a process that has not imported Dynamo, and must not import it.
"""
