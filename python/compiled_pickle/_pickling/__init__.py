"""Pickling and copying, as far as they need nothing private of torch."""
