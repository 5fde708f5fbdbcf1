"""A run that simulates the poster's two models on one seed's maze."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tdlens.envs.gridworld import Gridworld
from tdlens.learning.models import singular_values
from tdlens.measures import rank
from tdlens.papers.theory import deep_linear, kernel
from tdlens.seeding import stream
from tdlens.store.records import Results
from tdlens.store.traces import write_traces
from tdlens.store.workspace import Workspace

if TYPE_CHECKING:  # Importing it would put all of learning into this job's key.
    from tdlens.runs.kinds import TheoryRun


def run(run: "TheoryRun", space: Workspace) -> Results:
    settings, seed, env = run.theory, run.seed, Gridworld(run.maze, run.seed)
    series = {
        ("kernel", case): enumerate(kernel.partial_sums(s, settings.theory_iterations), start=1)
        for case, s in kernel.cases(env, settings).items()
    } | {
        ("deep_linear", case): enumerate(
            deep_linear.feature_maps(env, settings, stream(seed, "weights"), case == "bootstrapped")
        )
        for case in ("bootstrapped", "supervised")
    }
    rows, diverged_at = [], None
    for (model, case), matrices in series.items():
        for iteration, matrix in matrices:
            if not np.isfinite(matrix).all():
                diverged_at = iteration
                break
            spectrum = singular_values(matrix)
            rows.append(
                {"model": model, "case": case, "iteration": iteration}
                | {"srank": rank.srank(spectrum, run.probes.srank_delta)}
                | {"ratio": rank.singular_ratio(spectrum)}
            )
    write_traces(space.out, {"theory": pl.DataFrame(rows)})
    return {"diverged_at": diverged_at}
