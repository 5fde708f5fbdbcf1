"""The user's data: arrays or a replay buffer, read in place as episodes."""
