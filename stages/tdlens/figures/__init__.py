"""From tables to pictures and the page."""
