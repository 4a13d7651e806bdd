"""The rules for other libraries' classes, in one module each. None imports its library."""
