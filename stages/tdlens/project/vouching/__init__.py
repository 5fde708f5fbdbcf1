"""`tdlens vouch`, and the golden numbers that it checks."""
