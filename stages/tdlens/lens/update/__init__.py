"""One update of the user's loop: which probes are due, and whether they can be right."""
