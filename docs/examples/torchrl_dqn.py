"""TorchRL's `DQNLoss` on CartPole. tdlens adds the marked lines.

python torchrl_dqn.py --seed 0 && tdlens plot probes/torchrl
"""

import argparse
import copy

import torch
from tensordict.nn import TensorDictSequential
from torchrl.data import ReplayBuffer, TensorStorage
from torchrl.envs import GymEnv
from torchrl.modules import MLP, EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=50_000)
options = parser.parse_args()
seed, steps, warmup, capacity = options.seed, options.steps, 1000, 10_000

torch.manual_seed(seed)
env, q = GymEnv("CartPole-v1"), MLP(4, 2, num_cells=[64, 64])
env.set_seed(seed)
actor = QValueActor(q, in_keys=["observation"], spec=env.action_spec)
explore = EGreedyModule(env.action_spec, annealing_num_steps=steps // 3)
policy, loss = TensorDictSequential(actor, explore), DQNLoss(actor, action_space=env.action_spec)
loss.make_value_estimator(gamma=0.99)
updater, optimizer = SoftUpdate(loss, tau=0.02), torch.optim.Adam(loss.parameters(), 1e-3)

# The buffer stores into this tensordict, so the Lens can read it in place.
stored = env.fake_tensordict().expand(capacity).clone()
buffer = ReplayBuffer(storage=TensorStorage(stored), batch_size=64)
buffer.empty()

# The loss keeps the target's weights apart from any module. This copy shares them with it.
frozen = copy.deepcopy(actor)  # added
loss.target_value_network_params.to_module(frozen, preserve_module_state=False)  # added
later = ("reward", "observation", "terminated", "truncated")  # added
arrays = stored["observation"], stored["action"], *(stored["next", k] for k in later)  # added
run = {"label": "TorchRL DQN", "game": "CartPole-v1", "seed": seed}  # added
run |= {"target": frozen[0].module, "folder": f"probes/torchrl/{seed}"}  # added
lens = tdlens.Lens(q, optimizer, tdlens.Episodes(*arrays), **run)  # added

state = env.reset()
for step in range(1, steps + 1):
    with torch.no_grad():
        transition, state = env.step_and_maybe_reset(policy(state))
    buffer.add(transition.select(*stored.keys(True, True)))
    explore.step()
    if step > warmup and step % 2 == 0:
        batch, info = buffer.sample(return_info=True)
        with lens.update(info["index"], written=step):  # added
            optimizer.zero_grad()
            loss(batch)["loss"].backward()
            optimizer.step()
        updater.step()
    if step % 2000 == 0:
        print(step, lens.scalars())  # added

lens.save()  # added
