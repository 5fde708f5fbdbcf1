"""The rank poster's two models of rank collapse."""
