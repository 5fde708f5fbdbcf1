"""What a Lens has to say about its numbers. It says each thing once."""

import warnings


class Notes:
    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        """Each measure that cannot be right in this loop, with the reason."""
        self.cautions: dict[str, str] = {}

    def leave_out(self, *measures: str, why: str) -> None:
        if new := [measure for measure in measures if measure not in self.left_out]:
            self.left_out |= dict.fromkeys(new, why)
            warnings.warn(f"tdlens leaves out {', '.join(new)}: {why}", stacklevel=2)

    def caution(self, topic: str, words: str) -> None:
        if topic not in self.cautions:
            self.cautions[topic] = words
            warnings.warn(f"tdlens: {words}", stacklevel=2)
