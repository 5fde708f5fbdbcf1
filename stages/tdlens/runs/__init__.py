"""The offline and online loops, and studies as lists of runs."""
