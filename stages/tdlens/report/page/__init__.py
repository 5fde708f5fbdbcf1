"""The report's page: one file beside its pictures, which needs no network."""
