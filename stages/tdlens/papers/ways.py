"""The margin and the ways of measuring that the claims of several topics share.

Regions and margins come from the sources' words, not from results.
"""

from tdlens.report.declare import Way

SAME_CURVE = 0.05
"""The margin for "mostly overlap": a twentieth of the height of the paper's plots of gain."""
SHAPE = "as a share of own gain at 0"
SCORINGS = (Way("", {"scoring": "td"}), Way("-own", {"scoring": "own"}, "in the run's own loss"))
SRANKS = (Way("", {"srank": "srank"}), Way("-centred", {"srank": "centred_srank"}, "centred"))
