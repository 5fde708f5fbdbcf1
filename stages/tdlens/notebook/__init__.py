"""Results for a notebook: traces as tables, and trained networks."""
