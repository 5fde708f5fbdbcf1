"""The user's model: its networks, loss and optimisers, as probes see them."""
