"""`tdlens bench`: our speed as a ratio to peers, to the machine, and to itself."""
