"""The stored formats: rollouts, traces, records and checkpoints."""
