"""The Rainbow agent whose play becomes D*."""
