"""A `Lens` for Stable-Baselines3's DQN."""

import math
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch.nn.functional as F
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq

from tdlens.errors import UserError
from tdlens.lens.episodes import Episodes
from tdlens.lens.lens import Lens


class LensCallback(BaseCallback):
    """Probes one call of `DQN.learn`, and saves the traces in `folder` when it ends.

    `options` are `Lens`'s. The loss is DQN's own, Huber's. The `single` estimator leaves out DQN's
    clipping of gradients.
    """

    model: DQN

    def __init__(self, folder: str | Path, **options: Any) -> None:
        super().__init__()
        self.folder, self.options = folder, options
        self._hooks, self._update = ExitStack(), ExitStack()

    def _on_training_start(self) -> None:
        model = self.model
        buffer = model.replay_buffer if isinstance(model, DQN) else None
        if type(buffer) is not ReplayBuffer or buffer.optimize_memory_usage:
            raise UserError(
                "LensCallback needs a DQN with the plain ReplayBuffer: no Dict observations, "
                "`n_steps` or `optimize_memory_usage`."
            )
        if model.get_vec_normalize_env():
            raise UserError("VecNormalize changes stored states as it goes, so Δ has no meaning.")
        self._buffer, self._written = buffer, buffer.pos + buffer.full * buffer.buffer_size
        self._terminated = buffer.dones > buffer.timeouts
        episodes = Episodes(
            *(buffer.observations, buffer.actions[..., 0], buffer.rewards),
            *(buffer.next_observations, self._terminated, buffer.timeouts),
        )
        environment = model.get_env()
        spec = environment.get_attr("spec")[0] if environment else None
        options: dict[str, Any] = {"label": "DQN", "game": spec.id if spec else "data"}
        options |= {"seed": model.seed or 0, "gamma": model.gamma, "target": model.q_net_target}
        options |= {"loss": partial(F.smooth_l1_loss, reduction="none")} | self.options
        if "updates" not in options:
            options["updates"] = self._updates_to_come()
        self.lens = Lens(
            model.q_net, model.policy.optimizer, episodes, folder=self.folder, **options
        )

    def _updates_to_come(self) -> int:
        model, period = self.model, cast(TrainFreq, self.model.train_freq)
        if period.unit.value != "step":
            raise UserError("With `train_freq` in episodes, pass `updates=` to LensCallback.")
        stride, start = period.frequency * model.n_envs, model.num_timesteps
        rollouts = math.ceil((model._total_timesteps - start) / stride)
        idle = max(0, (model.learning_starts - start) // stride)
        each = stride if model.gradient_steps < 0 else model.gradient_steps
        if (rollouts - idle) * each < 1:
            raise UserError("This call of `learn` makes no update; see `learning_starts`.")
        return (rollouts - idle) * each

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        """Updates come between two rollouts. The hooks last only so long, since they cannot be
        pickled with the buffer."""
        buffer = self._buffer
        added = self.locals["num_collected_steps"]
        slots = np.arange(self._written, self._written + added) % buffer.buffer_size
        self._terminated[slots] = buffer.dones[slots] > buffer.timeouts[slots]
        self._written += added
        vars(buffer)["_get_samples"] = self._sample
        self._hooks.callback(vars(buffer).pop, "_get_samples")
        stepped = self.model.policy.optimizer.register_step_post_hook(
            lambda *_: self._update.close()
        )
        self._hooks.callback(stepped.remove)

    def _sample(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        # The buffer is about to draw each sample's environment from NumPy's global generator.
        environments = np.zeros_like(batch_inds)
        if self._buffer.n_envs > 1:
            twin = np.random.RandomState()
            twin.set_state(np.random.get_state())  # noqa: NPY002
            environments = twin.randint(0, self._buffer.n_envs, len(batch_inds))
        self._update.enter_context(
            self.lens.update(batch_inds, environments, written=self._written)
        )
        return ReplayBuffer._get_samples(self._buffer, batch_inds, env)

    def _on_rollout_start(self) -> None:
        self._hooks.close()

    def _on_training_end(self) -> None:
        self._hooks.close()
        self.lens.save()
