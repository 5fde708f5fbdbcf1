"""D* as HDF5. With T steps in E episodes, states have T+E rows and steps have T."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from tdlens.store.records import check_version

FORMAT_VERSION = 1
_CHUNK_BYTES = 2**19


class Episode(NamedTuple):
    """n steps: `frames`, `ram` and `expert_q` have n+1 rows, `actions` and `rewards` n.

    Without RAM, `ram` has no columns. Without expert values, `expert_q` is NaN.
    """

    frames: np.ndarray
    ram: np.ndarray
    expert_q: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    seed: int

    def arrays(self) -> dict[str, np.ndarray]:
        """The episode's rows of each dataset in the file."""
        return {
            "frames": self.frames,
            "ram": self.ram,
            "expert_q": self.expert_q.astype(np.float32),
            "actions": self.actions.astype(np.int32),
            "rewards": self.rewards.astype(np.float32),
            "episodes/length": np.array([len(self.actions)], np.int64),
            "episodes/terminated": np.array([self.terminated], np.uint8),
            "episodes/seed": np.array([self.seed], np.int64),
        }


@dataclass(frozen=True)
class Rollout:
    """Everything in a rollout file but the frames, which `read_frames` streams."""

    ram: np.ndarray
    expert_q: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    frame: tuple[int, ...] = ()
    """The shape of one."""


def write_rollout(path: Path, episodes: Iterable[Episode], attributes: Mapping[str, Any]) -> str:
    """Write episodes as they come; returns a digest of the arrays."""
    digest = hashlib.sha256()
    with h5py.File(path, "w") as file:
        file.attrs.update({"format_version": FORMAT_VERSION, **attributes})
        for episode in episodes:
            for name, rows in episode.arrays().items():
                if rows.size:
                    _append(file, name, rows)
                digest.update(rows.tobytes())
    return digest.hexdigest()


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    if name not in file:
        shape = rows.shape[1:]
        file.create_dataset(
            name,
            shape=(0, *shape),
            maxshape=(None, *shape),
            dtype=rows.dtype,
            chunks=(min(4096, 1 + _CHUNK_BYTES // rows[0].nbytes), *shape),
            compression="gzip",
            fletcher32=True,
            track_times=False,
        )
    dataset = file[name]
    dataset.resize(len(dataset) + len(rows), axis=0)
    dataset[-len(rows) :] = rows


def read_rollout(path: Path) -> Rollout:
    with h5py.File(path) as file:
        check_version(path, int(file.attrs.get("format_version", 0)), FORMAT_VERSION)
        return Rollout(
            ram=file["ram"][:] if "ram" in file else np.zeros((len(file["frames"]), 0), np.uint8),
            expert_q=file["expert_q"][:],
            actions=file["actions"][:],
            rewards=file["rewards"][:],
            lengths=file["episodes/length"][:],
            terminated=file["episodes/terminated"][:].astype(bool),
            frame=file["frames"].shape[1:],
        )


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """The frames in order, a few at a time."""
    with h5py.File(path) as file:
        frames = file["frames"]
        for start in range(0, len(frames), frames.chunks[0]):
            yield frames[start : start + frames.chunks[0]]
