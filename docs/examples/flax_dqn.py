"""DQN on CartPole in Flax, which tells a `tdlens.Recorder` how it is doing. It needs no torch.

python flax_dqn.py --seed 0 && tdlens plot probes/flax
"""

import argparse

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

import tdlens

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=50_000)
options = parser.parse_args()
seed, steps, warmup, gamma = options.seed, options.steps, 1000, 0.99


class Network(nn.Module):
    @nn.compact
    def __call__(self, states):
        """The action values, and each hidden layer's activations."""
        first = nn.relu(nn.Dense(120)(states))
        second = nn.relu(nn.Dense(84)(first))
        return nn.Dense(2)(second), {"first": first, "second": second}


network, optimizer = Network(), optax.adam(5e-4)
evaluate = jax.jit(network.apply)


@jax.jit
def train(weights, frozen, moments, states, actions, rewards, next_states, dones):
    targets = rewards + gamma * (1 - dones) * network.apply(frozen, next_states)[0].max(axis=1)

    def loss_of(weights):
        values = network.apply(weights, states)[0][jnp.arange(len(actions)), actions]
        return jnp.mean((values - targets) ** 2)

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    changes, moments = optimizer.update(gradient, moments)
    return optax.apply_updates(weights, changes), moments, loss, gradient


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def record(update, stored, earlier, **numbers):
    """Returns both networks' weights, which the next call needs as `earlier`."""
    values, units = evaluate(weights, states[:warmup])
    predictions = np.asarray(values)[np.arange(warmup), actions[:warmup]]
    online, target = flat(weights), flat(frozen)
    if earlier:
        numbers["weight_moved"] = np.linalg.norm(online - earlier[0])
        numbers["target_moved"] = np.linalg.norm(target - earlier[1])
    recorder.add(
        update,
        features=units["second"],
        units=units,
        value_mean=predictions.mean(),
        value_min=predictions.min(),
        value_max=predictions.max(),
        return_low=0,
        return_high=1 / (1 - gamma),  # Every step pays 1.
        weight_norm=np.linalg.norm(online),
        target_distance=np.linalg.norm(online - target),
        action_top=np.bincount(actions[:stored][-1000:]).max() / 1000,
        **numbers,
    )
    return online, target


recorder = tdlens.Recorder(f"probes/flax/{seed}", label="Flax DQN", game="CartPole-v1", seed=seed)
rng, env = np.random.default_rng(seed), gymnasium.make("CartPole-v1")
weights = frozen = network.init(jax.random.key(seed), jnp.zeros((1, 4)))
moments, updates, period = optimizer.init(weights), 0, max(1, (steps - warmup) // 4 // 25)
states, next_states = np.zeros((2, steps, 4), np.float32)
actions, (rewards, dones) = np.zeros(steps, np.int32), np.zeros((2, steps), np.float32)
replay = states, actions, rewards, next_states, dones

state, score = env.reset(seed=seed)[0], 0.0
for step in range(1, steps + 1):
    explore = step <= warmup or rng.random() < max(0.05, 1 - 3 * step / steps)
    action = int(rng.integers(2) if explore else np.argmax(np.array(evaluate(weights, state)[0])))
    following, reward, terminated, truncated, _ = env.step(action)
    for array, value in zip(replay, (state, action, reward, following, terminated), strict=True):
        array[step - 1] = value
    state, score = following, score + reward
    if terminated or truncated:
        recorder.add(updates, score=score)
        state, score = env.reset()[0], 0.0

    if step == warmup:
        earlier = record(0, step, None)
    if step > warmup and step % 4 == 0:
        rows = rng.integers(max(0, step - 10_000), step, size=128)
        batch = (array[rows] for array in replay)
        weights, moments, loss, gradient = train(weights, frozen, moments, *batch)
        updates += 1
        if updates % period == 0:
            length = np.linalg.norm(flat(gradient))
            earlier = record(updates, step, earlier, loss=loss, gradient_norm=length)
    if step % 500 == 0:
        frozen = weights

recorder.save()
