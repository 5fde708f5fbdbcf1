"""The probes, inside a training loop that is not ours."""
