"""The only package that names a private torch attribute or depends on torch's version.

Importing it imports no torch. The modules that need torch are imported once torch is.
"""
