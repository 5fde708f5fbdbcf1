"""What earlier releases stored, carried forward. No other folder knows their ways."""
