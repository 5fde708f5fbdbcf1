"""The gain paper, its successor and the rank poster: a client of the tool."""
