"""`snapshot`: the measures of a network that is already trained."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch.optim import SGD, Optimizer

from tdlens.errors import UserError
from tdlens.lens.folder.files import Folder
from tdlens.lens.model import optimizers
from tdlens.lens.model.critics import Critic
from tdlens.lens.model.learner import Description, LoopLearner
from tdlens.lens.settings import SHORT, LensProbing, Run, probing_for, recorded, run_of
from tdlens.lens.update import checks
from tdlens.lens.update.block import ProbedBlock
from tdlens.lens.update.probes import LoopProbes
from tdlens.lens.waiting import WaitingCapacity, WaitingRank
from tdlens.probes.interference import Interference
from tdlens.seeding import stream

_TRIAL_STEP = 0.01
"""Without an optimiser, a step moves its own prediction by about this share of its error."""


class Snapshot(dict[str, pl.DataFrame]):
    """The traces of a checkpoint, by name."""

    def __init__(
        self, traces: dict[str, pl.DataFrame], scalars: dict[str, float], left_out: dict[str, str]
    ) -> None:
        super().__init__(traces)
        self._scalars, self.left_out = scalars, left_out

    def scalars(self) -> dict[str, float]:
        """As `Lens.scalars`, with gain and churn averaged over the trial steps."""
        return dict(self._scalars)


def snapshot(
    model: Critic | Sequence[Critic],
    episodes: Any,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    folder: str | Path | None = None,
    written: int | None = None,
    trials: int = 20,
    batch_size: int = 32,
    **options: Any,
) -> Snapshot:
    """Measures a trained network. Neither it nor its optimiser changes.

    Gain comes from `trials` steps on random minibatches, each from the checkpoint itself. Without
    an optimiser they are small steps of plain gradient descent, and give only the `single`
    estimator. `options` are `Lens`'s. With `folder`, the traces are saved for `tdlens plot`.
    """
    for key in {"updates", "resume", "probe"} & options.keys():
        raise UserError(f"`{key}` has no meaning for a snapshot.")
    if not all(type(count) is int and count > 0 for count in (trials, batch_size)):
        raise UserError("`trials` and `batch_size` must be whole numbers above 0.")
    run = run_of(
        {key: options.pop(key) for key in Run.names() if key in options} | {"updates": trials}
    )
    given = Description(**{f.name: options.pop(f.name, None) for f in fields(Description)})
    once = {"gain_period": 1, "churn_period": 1, "fixed_states": 512, "interference_samples": 128}
    held = [] if optimizer is None else optimizers.listed(optimizer)
    once |= {"single_after": 0} if all(type(one) is SGD for one in held) else {}
    fixed = {"delta": False, "lasting_lag": trials + 1}
    probing = probing_for(SHORT - 1, once | options | fixed)

    learner = LoopLearner(model, held, episodes, run, given)
    if home := None if folder is None else Folder(folder, resume=False):
        home.take()
    ring, notes = learner.ring, learner.notes
    ring.advance(
        learner.buffer.written() if learner.buffer else ring.slots if written is None else written
    )
    if not len(rows := np.flatnonzero(learner.objective.trainable())):
        raise UserError("There are no transitions to measure on.")
    minibatches = stream(run.seed, "snapshot").choice(rows, (trials, batch_size))
    still = probing.model_copy(update={"gain_period": 0, "churn_period": 0})
    probes = LoopProbes(learner, still, trials, [])
    with learner.isolated():
        if not learner.network.trained:
            why = "no weight of the model has `requires_grad`."
            notes.leave_out(
                "gain", "churn", "interference", "capacity", "gradient cosines", why=why
            )
        checks.inspect(learner, probing, np.resize(minibatches, 8))
        _measure_once(probes)
    if "single" in notes.left_out:
        notes.leave_out("gain", "churn", why="a trial step needs a copy of the model.")
    traces = probes.traces(measure=True)
    if "gain" not in notes.left_out and learner.network.trained:
        traces |= _trials(learner, probing, minibatches)
    scalars = probes.scalars() | _means(traces)
    if home:
        results: dict[str, Any] = {
            "updates": trials,
            "loss": learner.loss_name,
            "diverged_at": None,
            "left_out": notes.left_out,
        }
        results |= {"cautions": notes.recorded()}
        settings = recorded(run, probing) | {"snapshot": True}
        home.write(traces, settings, results, learner.data.device, {}, {})
    return Snapshot(traces, scalars, dict(notes.left_out))


def _measure_once(probes: LoopProbes) -> None:
    if rank := probes.find(WaitingRank):
        rank.take(0)
    for probe in (probes.find(Interference), probes.find(WaitingCapacity)):
        if probe:
            probe.record(0)


def _trials(
    learner: LoopLearner, probing: LensProbing, minibatches: np.ndarray
) -> dict[str, pl.DataFrame]:
    """The traces of steps on a copy. Their `update` is the number of the trial."""
    original, real, notes = learner.network, learner.optimizers, learner.notes
    learner.network = twin = copy.deepcopy(original)
    off = dict.fromkeys(
        ("feature_probes", "interference_probes", "capacity_probes", "gradient_pairs"), 0
    )
    probes = LoopProbes(learner, probing.model_copy(update=off), len(minibatches), [])
    clones = {id(value): twin.contents()[slot] for slot, value in original.contents().items()}
    if not real:
        notes.leave_out(
            *("step", "churn"),
            why="they need the optimiser. `single` takes small steps of plain gradient descent, so "
            "read the shape of its gain, and not its size.",
        )
        with learner.isolated():
            real = [SGD(original.parameters(), _small_rate(learner, minibatches[0]))]
    for rows in minibatches:
        twin.load_state_dict(original.state_dict())
        learner.optimizers = [copy.deepcopy(optimizer, dict(clones)) for optimizer in real]
        block = ProbedBlock(learner, probes, rows, watched=False)
        block.hook()
        for optimizer in learner.optimizers:
            optimizer.zero_grad()
        with learner.isolated(block.update):
            learner.mean_loss(rows).backward(inputs=learner.weights())
        for optimizer in learner.optimizers:
            optimizer.step()
        block.unhook()
        block.finish()
    traces = probes.traces(measure=False)
    if "gain" not in traces:
        return traces
    if "step" in notes.left_out:
        del traces["step_size"]
        traces["gain"] = traces["gain"].filter(estimator="single")
    elif probing.single and "single" not in {*notes.left_out, *traces["gain"]["estimator"]}:
        why = f"the optimiser's second moment is not known to be {probing.single_after} steps old."
        notes.leave_out("single", why=why)
    return traces


def _small_rate(learner: LoopLearner, rows: np.ndarray) -> float:
    objective, weights = learner.objective, learner.weights()
    errors, moves = [], []
    for row in rows[:, None]:
        columns = torch.as_tensor(objective.columns(row), device=learner.data.device)
        prediction = objective.predictions(learner.network(learner.data.inputs(row)), columns).sum()
        pulls = (
            torch.autograd.grad(value, weights, materialize_grads=True)
            for value in (prediction, learner.mean_loss(row))
        )
        moves.append(sum(float((a * b).sum()) for a, b in zip(*pulls, strict=True)))
        errors.append(prediction.item() - objective.target_values(objective.targets(row))[0])
    move = float(np.linalg.norm(moves))
    return _TRIAL_STEP * len(rows) * float(np.linalg.norm(errors)) / move if move > 0 else 0.0


def _means(traces: dict[str, pl.DataFrame]) -> dict[str, float]:
    cells = {}
    if "gain" in traces:
        step, away = traces["gain"].filter(estimator="step"), pl.col("offset").abs()
        cells["gain"] = step.filter(scored_by="own", offset=0).select("gain", "count")
        cells["gain_near"] = step.filter(away.is_between(1, 10), scored_by="td").select(
            "gain", "count"
        )
    if "churn" in traces:
        cells["churn"] = traces["churn"].select("churn", "count")
    return {
        f"tdlens/{name}": float(np.average(table.to_series().to_numpy(), weights=table["count"]))
        for name, table in cells.items()
        if len(table)
    }
