"""Makes each library's own way of saving and loading a model use keys without `_orig_mod`."""
