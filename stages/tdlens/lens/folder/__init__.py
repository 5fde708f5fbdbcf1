"""The stored folder: saving a run as it goes, and continuing it."""
