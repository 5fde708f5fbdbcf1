"""From an expert to D*."""
