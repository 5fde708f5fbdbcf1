"""What the papers add to the report's page."""
