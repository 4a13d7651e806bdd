"""The Python side of fingerprints: what the C walk asks about classes, modules and bytecode."""
