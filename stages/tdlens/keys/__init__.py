"""What identifies a job: its key changes when its result would, and only then."""
