"""From each run's numbers to paired effects, intervals and verdicts."""
