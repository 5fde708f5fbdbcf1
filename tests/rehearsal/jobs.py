"""Run one job of each kind at a size's real settings, stop it, resume it, and weigh its memory.

    python tests/rehearsal/jobs.py <scratch folder> [size] [case ...]

Each job makes a few hundred updates before the stop and again after it. A run then fires every
probe, and writes traces as long as a whole run's. It fails if a job needs more than `tdlens check`
allows for it, or if resuming needs a tenth more than the first start.
`paper` takes half an hour, and 16 GB of disk.
"""

import importlib
import itertools
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.machine import memory_for
from tdlens.params import load_params
from tdlens.planning.survey import plans

UPDATES = 200
CASES = {
    "expert": ("expert", {}),
    "rollout": ("rollout", {}),
    "q_learning": ("offline", {"objective": "q_learning"}),
    "random_labels": ("offline", {"classes": 50, "dataset_steps": 500_000}),
    "online": ("online", {}),
    "gridworld": ("gridworld", {}),
    "td_lambda": ("offline", {"objective": "td_lambda"}),
}


def job_of(case, size):
    params = load_params(Path(__file__).parents[2] / "params.yaml")
    params = params.but(size=size, sizes={size: params.sizes[size].but(seeds=[0])})
    kind, wanted = CASES[case]
    jobs = (job for plan in plans(params) for job in plan.jobs if job.settings.kind.name == kind)
    return next(job for job in jobs if job.settings.plain().items() >= wanted.items())


class Stop(Exception):
    pass


def leg(case, size, resumed):
    """One attempt, set up as a worker is."""
    from tdlens.fanout.worker import claim_device
    from tdlens.store.checkpoint import save_checkpoint
    from tdlens.store.records import Record
    from tdlens.store.weights import save_weights
    from tdlens.store.workspace import Workspace

    job, goal = job_of(case, size), UPDATES * (1 + resumed)

    class Stopping(Workspace):
        ticks = 0

        def tick(self, state, done):
            self.ticks += 1
            if case == "expert":
                agent = state.agent
                updates = (agent.steps - agent.settings.warmup) // agent.settings.update_period
            else:
                updates = state.training.learner.updates
            # TD(λ) is stopped within its first refresh, which passes over the whole dataset.
            if updates >= goal or (case == "td_lambda" and not resumed and self.ticks > 100):
                save_checkpoint(state, self.folder / "checkpoint.npz")
                raise Stop(state)

    def report(done):
        if done > 0.01 and not resumed:
            raise Stop(None)

    inputs = {"expert": Path("weights.safetensors"), "rollout": Path("rollout.h5")}
    space = Stopping(Path(case), Path("shared"), inputs, claim_device("cpu"), report=report)
    try:
        importlib.import_module(job.settings.kind.entry).run(job.settings, space)
        (space.out / "rollout.h5").rename(inputs["rollout"])
    except Stop as stop:
        (state,) = stop.args
        if case == "rollout":
            repeat_episodes(space.folder, 0.99 * job.settings.recording.steps)
        elif resumed and case == "expert":
            save_weights(state.agent.online, inputs["expert"])
            Record("", job.settings.plain(), {}, "", "cpu", {}, {}, {}).write(Path("record.json"))
        elif resumed:
            print(peak())
            fire_probes(state.training)
            for probe in state.training.probes:
                if hasattr(probe, "gains"):
                    probe.gains[:], probe.counts[:] = 0.5, 1
            state.training.write(space.out)
    print(peak())


def fire_probes(training):
    """One more update, which every probe measures."""
    learner, update = training.learner, training.learner.updates + 1
    for probe in training.probes:
        if isinstance(probe.times, dict):
            later = [time for time in probe.times if time != update]
            probe.times = {time: i for i, time in enumerate([update, *later][: len(probe.times)])}
        elif isinstance(probe.times, set):
            probe.times.add(update)
    rows = np.flatnonzero(learner.objective.trainable())[None, : learner.settings.batch_size]
    training.step(*learner.batches(rows))


def repeat_episodes(folder, steps):
    """Playing them all would take an hour. The resumed job still writes a file of full size."""
    played = [folder / f"episode{n}.npz" for n in range(len(list(folder.glob("*.npz"))))]
    for number, path in enumerate(itertools.cycle(played)):
        if (steps := steps - len(np.load(path)["actions"])) < 0:
            return
        if number >= len(played):
            (folder / f"episode{number}.npz").hardlink_to(path)


def peak():
    """Resident bytes, with the dataset's frames that it has touched."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def main(folder, size="paper", *cases):
    Path(folder).mkdir(exist_ok=True)
    fits = True
    print("job            allowed  first start  resumed  at the end  minutes")
    for case in cases or CASES:
        start, peaks = time.monotonic(), []
        for resumed in "01":
            output = subprocess.check_output(
                [sys.executable, Path(__file__).resolve(), "--leg", case, size, resumed],
                cwd=folder,
                env=os.environ | WORKER_ENVIRONMENT,
                text=True,
            )
            peaks += [int(line) for line in output.splitlines() if line.isdigit()]
        assert case == "rollout" or "Resumed" in output
        shutil.rmtree(Path(folder, case))
        allowed, (first, resumed, *_) = memory_for([job_of(case, size)]), peaks
        sizes = "".join(f"{n / 1e9:8.2f} GB" for n in (allowed, first, resumed, peaks[-1]))
        print(f"{case:<13}{sizes}{(time.monotonic() - start) / 60:9.1f}", flush=True)
        # A run on D* maps its frames as it meets them, so there the second attempt may hold more.
        fits &= max(peaks) <= allowed and (CASES[case][0] == "offline" or resumed < 1.1 * first)
    sys.exit(0 if fits else "A job needed more memory than it should.")


if __name__ == "__main__":
    if sys.argv[1] == "--leg":
        leg(*sys.argv[2:4], int(sys.argv[4]))
    else:
        main(*sys.argv[1:])
