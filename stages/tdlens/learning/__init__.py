"""Networks, targets, objectives, optimisers and replay."""
