"""A maze with exact Q*, and the poster's two models of rank collapse."""
