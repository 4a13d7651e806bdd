"""What the caches of other libraries share: keys, runs, and reasons for misses."""
