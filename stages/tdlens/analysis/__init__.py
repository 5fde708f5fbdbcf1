"""From traces to tables, intervals and verdicts. Imports no torch."""
