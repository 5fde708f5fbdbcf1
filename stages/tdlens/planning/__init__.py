"""From the parameters to the jobs of each stage."""
