"""The stored runs, grouped into arms, and each run's curves and numbers."""
