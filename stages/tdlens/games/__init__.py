"""Where a game's states come from: Atari, a user's environment, or an imported dataset."""
