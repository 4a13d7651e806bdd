"""What counts in the fingerprints of torch's own types."""
