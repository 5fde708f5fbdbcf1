"""From per-seed tables to pictures."""
