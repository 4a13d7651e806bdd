"""The private parts of torch that several features rely on."""
