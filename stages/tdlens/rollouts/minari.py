"""Importing a Minari dataset as D*."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tdlens.envs.observations import Observations, discrete, is_bytes
from tdlens.envs.settings import MINATAR_GAMES, frame_bytes, rom_ids
from tdlens.errors import UserError
from tdlens.rollouts.recipes import differences
from tdlens.rollouts.stacks import frame_space, newest_frames, stack_axis
from tdlens.settings import NAME
from tdlens.store import layout
from tdlens.store.records import Record, checksum, fingerprint
from tdlens.store.rollouts import Episode, write_rollout
from tdlens.store.versions import library_versions


def import_minari(dataset: str, game: str, kind: str = "auto") -> Record:
    """`dataset` is a folder that Minari wrote, or the id of one that it keeps on this machine.

    `kind` is what its observations are. The record's `cautions` say what a user may not expect.
    """
    home, draft = layout.imported().root / game, layout.WORK / "import"
    if not re.fullmatch(NAME, game) or game in (*rom_ids(), *MINATAR_GAMES):
        raise UserError(
            f"`{game}` cannot name a dataset. Use letters and digits, and no built-in game's name."
        )
    if home.exists():
        raise UserError(f"{home} exists already. Choose another name, or delete it first.")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    owner = f"The dataset `{dataset}`"
    lengths: list[int] = []
    endings: list[bool] = []

    def episodes() -> Iterator[Episode]:
        for number, stored in enumerate(source.iterate_episodes()):
            if len(stored.rewards):
                name, seen = f"{owner}: episode {number}", stored.observations
                seen = seen if axis is None else newest_frames(seen, axis, name)
                episode = _convert(stored, seen, observe, moves, name)
                lengths.append(len(episode.actions))
                endings.append(episode.terminated)
                yield episode

    try:
        source = _open(dataset)
        space, moves = source.observation_space, discrete(source.action_space, owner)
        if not source.total_episodes:
            raise UserError(f"{owner} has no steps.")
        axis = stack_axis(space) if kind in ("auto", "picture") else None
        first = _at(source[0].observations, 0)
        if axis is not None:
            space, kind = frame_space(space, axis), "picture"
        observe = Observations(space, owner, first, kind)
        cautions = observe.cautions("pass `--observations grid`")
        if axis is not None:
            cautions.append(
                "each stack's newest frame was kept. States are stacked afresh, four frames deep, "
                "with blank frames before an episode's first."
            )
        cautions += differences(source.spec.env_spec, observe.space.shape or (), _is_jpeg(source))
        settings = {"game": game, "dataset": source.id}
        digest = write_rollout(draft / layout.ROLLOUT, episodes(), settings)
    except (OSError, ValueError, KeyError, AssertionError, IndexError) as error:
        raise UserError(f"{owner} cannot be read: {type(error).__name__}: {error}") from None
    if not lengths:
        raise UserError(f"{owner} has no steps.")
    results = {"digest": digest, "steps": sum(lengths), "episodes": len(lengths)}
    results |= {"terminated": sum(endings), "actions": int(moves.n), "frame": list(observe.shape)}
    results["frame_bytes"] = frame_bytes(observe.shape)
    results["cautions"] = cautions
    files = {layout.ROLLOUT: checksum(draft / layout.ROLLOUT)}
    record = Record(
        fingerprint(digest), settings, {}, "", "cpu", library_versions(), results, files
    )
    record.write(draft / layout.RECORD)
    home.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(draft, home)
    return record


def _open(dataset: str) -> Any:
    try:
        import minari
    except ImportError:
        raise UserError("This needs Minari: `pip install 'minari[hdf5]'`.") from None
    path = Path(dataset).expanduser()
    if path.is_dir():
        return minari.MinariDataset(path / "data" if (path / "data").is_dir() else path)
    try:
        return minari.load_dataset(dataset)
    except FileNotFoundError:
        raise UserError(f"{dataset} is neither a folder nor the id of a local dataset.") from None


def _is_jpeg(source: Any) -> bool:
    """Minari compresses bytes whose first two axes are large enough for a picture."""
    space = source.observation_space
    picture = is_bytes(space) and len(space.shape) in (2, 3) and min(space.shape[:2]) >= 32
    return bool(picture and source.storage.metadata.get("jpeg_encoding", True))


def _at(observations: Any, step: int) -> Any:
    """Minari stores a dictionary or tuple of observations as one of arrays."""
    if isinstance(observations, dict):
        return {key: _at(part, step) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(_at(part, step) for part in observations)
    return observations[step]


def _convert(
    stored: Any, seen: Any, observe: Observations, moves: spaces.Discrete, owner: str
) -> Episode:
    """An episode that stops without terminating was cut short, and keeps its bootstrap term."""
    rewards, actions = np.asarray(stored.rewards), np.asarray(stored.actions) - moves.start
    steps, terminations = len(rewards), np.asarray(stored.terminations, bool)
    if {actions.shape, rewards.shape, terminations.shape, np.shape(stored.truncations)} != {
        (steps,)
    }:
        raise UserError(f"{owner} lacks one action, reward and pair of end flags for each step.")
    try:
        frames = np.stack([observe(_at(seen, step)) for step in range(steps + 1)])
    except IndexError:
        raise UserError(
            f"{owner} has {steps} steps, so it needs {steps + 1} observations."
        ) from None
    if (terminations | np.asarray(stored.truncations, bool))[:-1].any():
        raise UserError(f"{owner} ends before its last step.")
    if actions.min() < 0 or actions.max() >= moves.n:
        raise UserError(f"{owner} has an action outside {moves}.")
    if not (np.isfinite(rewards).all() and np.isfinite(frames).all()):
        raise UserError(f"{owner} has a reward or an observation that is not finite.")
    ram, values = np.zeros((steps + 1, 0), np.uint8), np.full((steps + 1, int(moves.n)), np.nan)
    return Episode(frames, ram, values, actions, rewards, bool(terminations[-1]), -1)
