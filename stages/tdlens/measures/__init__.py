"""The equations of the measures, as pure functions of arrays. Nothing here imports torch."""
