from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

from support import NO_PROBES, run_job
from tdlens.envs.gridworld import Gridworld
from tdlens.envs.settings import Maze
from tdlens.learning.models import singular_values
from tdlens.papers.theory import deep_linear, kernel
from tdlens.runs import gridworld
from tdlens.runs.settings import Theory
from tdlens.store.traces import read_trace
from tdlens.store.workspace import Workspace

SMALL = Maze(maze_side=5)


def test_it_is_a_gymnasium_environment_with_a_fifth_walls():
    env = Gridworld()
    check_env(env, skip_render_check=True)
    assert len(env.cells) == 256 - 51
    assert (env.observations.sum(axis=1) == 2).all()
    assert env.optimal_q(0.95)[: env.goal].min() > 0


def test_q_star_by_hand_without_walls_or_noise():
    env = Gridworld(Maze(maze_side=3, maze_walls=0.0, maze_noise=0.0))
    wanted = [0.5 ** (3 - x - y) for x, y in env.cells[:-1]]
    assert_allclose(env.optimal_q(0.5).max(axis=1)[:-1], wanted)


def test_q_star_is_what_its_policy_earns():
    env = Gridworld(Maze(maze_side=5, maze_noise=0.3))
    q, gaps = env.optimal_q(0.9), []
    for seed in range(1500):
        state = env.reset(seed=seed)[1]["state"]
        promised, steps, won = q[state].max(), 0, False
        while not won:
            _, _, won, _, info = env.step(q[state].argmax())
            state, steps = info["state"], steps + 1
        gaps.append(0.9 ** (steps - 1) - promised)
    assert abs(np.mean(gaps)) < 0.01


@pytest.mark.parametrize("objective", ["q_learning", "reg"])
def test_the_shared_loop_solves_a_small_maze(objective, tmp_path):
    values = SMALL.plain() | NO_PROBES | {"network": "mlp", "seed": 0, "maze_steps": 3000}
    values |= {"objective": objective, "gamma": 0.9, "lr": 1e-3, "weight_decay": 0.0}
    run_job(
        gridworld, values | {"updates": 3000, "target_period": 100}, Workspace(tmp_path, tmp_path)
    )
    final = read_trace(tmp_path / "out/exact.parquet").row(-1, named=True)
    assert final["error"] < 0.05
    assert final["return"] > 0.95 * final["optimal_return"]


def test_the_kernel_recursion_has_its_closed_form():
    rng = np.random.default_rng(0)
    root, p, r = rng.normal(size=(6, 6)), rng.dirichlet(np.ones(6), 6), rng.normal(size=6)
    gram, q = root @ root.T, np.zeros(6)
    a = kernel.smoother(gram, 0.3)
    assert_allclose(a, gram @ np.linalg.inv(0.3 * np.eye(6) + gram))
    for m in kernel.partial_sums(0.9 * p @ a, 10):
        q = a @ (r + 0.9 * p @ q)
        assert_allclose(q, a @ m @ r)


def _ratios(s):
    spectra = np.array([singular_values(m) for m in kernel.partial_sums(s, 30)])
    return spectra[:, :-1] / spectra[:, 1:]


def test_every_ratio_grows_if_s_is_semi_definite_and_not_otherwise():
    cases = kernel.cases(Gridworld(SMALL), Theory())
    assert_allclose(cases["commuting"], cases["commuting"].T, atol=1e-12)
    assert np.linalg.eigvalsh(cases["commuting"]).min() > -1e-12
    assert np.diff(_ratios(cases["commuting"]), axis=0).min() > -1e-9
    assert_allclose(_ratios(cases["counterexample"])[:3, 0], [1, 13, 1.39 / 0.91])


def test_deep_linear_layers_start_balanced_and_follow_the_gradient():
    rng = np.random.default_rng(0)
    layers = deep_linear.balanced_layers(6, Theory(linear_layers=4), rng)
    for lower, upper in pairwise(layers[:-1]):
        assert_allclose(lower.T @ lower, upper @ upper.T, atol=1e-12)
    x, y = rng.normal(size=(9, 6)), rng.normal(size=(9, 4))
    twins = [torch.tensor(layer, requires_grad=True) for layer in layers]
    (
        (torch.linalg.multi_dot([torch.tensor(x), *twins]) - torch.tensor(y)).square().sum() / 18
    ).backward()
    deep_linear.descend(layers, x.T @ x / 9, x.T @ y / 9, 0.1)
    for layer, twin in zip(layers, twins, strict=True):
        assert_allclose(layer, (twin - 0.1 * twin.grad).detach())
