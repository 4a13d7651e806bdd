"""Pickling and copying of what `torch.compile` returns."""
