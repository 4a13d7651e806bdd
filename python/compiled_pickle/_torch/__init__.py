"""The private parts of torch that several features rely on. Each has the rest of its own."""
