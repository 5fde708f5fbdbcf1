"""Results kept in git: run one replicate at a time, pooled to fit, and redrawn by anyone."""
