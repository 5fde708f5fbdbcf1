"""What made a report, and how that differs from the gain paper's protocol."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from tdlens.analysis.results import Results
from tdlens.envs.settings import Emulator
from tdlens.expert.settings import resolve_expert
from tdlens.learning.settings import Learning
from tdlens.rollouts.settings import Recording
from tdlens.runs.settings import Offline, Online

_CHOSEN_BY_STUDIES = {"objective", "optimizer", "lambda", "classes", "withhold", "withhold_by"}
_NOT_IN_THE_PAPER = {"evaluations", "evaluation_episodes", "divergence_loss", "mc_tail"}
_PAPER_EXPERT = {"network": "nature", "steps": 50_000_000, "n_step": 3, "lr": 6.25e-5}
_PAPER_EXPERT |= {"update_period": 4, "target_period": 8000, "warmup": 20_000, "replay": 1_000_000}


def against_paper(params: Mapping[str, Any], results: Results) -> list[tuple[str, Any, Any]]:
    """Each setting that differs, with its value here and in the paper.

    The settings classes' defaults are the paper's.
    """
    sized = params["sizes"][results.size]
    expert = resolve_expert(params["expert"], sized["expert"]).plain()
    recording = Recording.model_validate(params["rollouts"] | sized["rollouts"]).plain()
    rows = [
        ("games", len(sized["games"]), 24),
        ("seeds", len(sized["seeds"]), 10),
        *((f"expert: {key}", expert[key], value) for key, value in _PAPER_EXPERT.items()),
        *(
            (f"rollouts: {key}", recording[key], value)
            for key, value in Recording().plain().items()
        ),
        *(
            (f"{words}: {key}", results.base[key], value)
            for words, group in (
                ("atari", Emulator),
                ("runs", Learning),
                ("runs", Offline),
                ("online", Online),
            )
            for key, value in group.pick({}).plain().items()
            if key not in _CHOSEN_BY_STUDIES | _NOT_IN_THE_PAPER
        ),
        ("runs: gain_period", results.base["gain_period"], 500),
    ]
    return [row for row in rows if row[1] != row[2]]


def made_with(results: Results) -> dict[str, Counter[str]]:
    """The device and each library, with how many jobs used each of its values."""
    jobs = [*results.experts.values(), *(run for _, run in results.every_run())]
    used: dict[str, Counter[str]] = {}
    for record in {job.record.key: job.record for job in jobs}.values():
        for name, value in ({"device": record.device} | record.versions).items():
            used.setdefault(name, Counter())[value] += 1
    return used
