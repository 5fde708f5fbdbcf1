"""What a temporal-difference update does to a deep network."""
