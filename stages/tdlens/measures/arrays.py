"""The type of an argument that may stay on a GPU."""

from typing import Any

Array = Any
"""A NumPy array or a torch tensor. A function that takes one uses only what both can do."""
