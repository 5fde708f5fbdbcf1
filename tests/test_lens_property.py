"""Loops drawn from a grammar, described rightly or wrongly: the true gain or none, and no trace.

The true gain comes from `Loop.fall`, which is plain torch and uses nothing of tdlens.
"""

import contextlib
import copy
import random
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tdlens
from loops import UNREMARKED, own_gain

pytestmark = UNREMARKED
STEPS, UPDATES, BATCH, ATOMS = 96, 6, 16, 5
SUPPORT = torch.linspace(-3, 3, ATOMS)
OPTIONS = {"gain_period": 1, "window": 1, "single_after": 0, "gain_samples": 2, "churn_period": 0}
OPTIONS |= {"feature_probes": 0, "interference_probes": 1, "interference_samples": 4}
GRAMMAR = {
    "head": ["plain", "plain", "duelling", "quantiles", "actions last", "categorical"],
    "body": ["plain", "layer norm", "dropout", "batch norm"],
    "loss": ["squared", "huber", "half", "prioritised", "clipped", "conservative"],
    "bootstrap": ["target", "double", "masked"],
    "gamma": [0.5, 0.9, 0.99],
    "n_step": [1, 1, 3],
    "buffer": ["tensors", "columns", "two environments", "hidden"],
    "optimizer": ["SGD", "Adam", "RMSprop", "AdamW"],
    "wrapper": ["none", "clip", "closure", "scaler", "accumulate", "forward first", "decay"],
    "pixels": [False, True],
    "stops": [True],
}
MISTAKES = ["loss", "bootstrap", "gamma", "n_step", "pixels", "stops"]


@dataclass(frozen=True)
class Recipe:
    head: str
    body: str
    loss: str
    bootstrap: str
    gamma: float
    n_step: int
    buffer: str
    optimizer: str
    wrapper: str
    pixels: bool
    stops: bool
    """Whether targets stop at the end of an episode."""

    @classmethod
    def draw(cls, rng):
        recipe = cls(**{key: rng.choice(values) for key, values in GRAMMAR.items()})
        if recipe.distributional:
            recipe = replace(recipe, loss="squared")
        if recipe.wrapper == "forward first" and recipe.body == "dropout":
            # Its masks are not seen, so a small mistake hides in their noise. See the next test.
            recipe = replace(recipe, body="plain")
        early = recipe.wrapper in ("forward first", "accumulate")
        if early and recipe.body == "batch norm" and recipe.bootstrap == "double":
            # The statistics that chose the targets' actions would be gone when the block begins.
            recipe = replace(recipe, bootstrap="target")
        return recipe

    @property
    def distributional(self):
        return self.head not in ("plain", "duelling")


class Network(nn.Module):
    def __init__(self, recipe):
        super().__init__()
        middle = {"plain": nn.Identity(), "layer norm": nn.LayerNorm(12)}
        middle |= {"dropout": nn.Dropout(0.1), "batch norm": nn.BatchNorm1d(12)}
        self.body = nn.Sequential(nn.Linear(4, 12), middle[recipe.body], nn.ReLU())
        self.top, self.head = nn.Linear(12, 3 * ATOMS if recipe.distributional else 3), recipe.head
        self.value = nn.Linear(12, 1) if recipe.head == "duelling" else None

    def by_action(self, states):
        outputs = self.top(features := self.body(states))
        if self.value:
            return self.value(features) + outputs - outputs.mean(dim=1, keepdim=True)
        return outputs if self.head == "plain" else outputs.view(-1, 3, ATOMS)

    def forward(self, states):
        outputs = self.by_action(states)
        return outputs.transpose(1, 2) if self.head == "actions last" else outputs


@dataclass
class Replay:
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    dones: np.ndarray
    pos: int = 0
    full: bool = True


@dataclass
class Loop:
    recipe: Recipe
    seed: int
    falls: list = field(default_factory=list)

    def __post_init__(self):
        torch.manual_seed(self.seed)
        path = torch.randn(STEPS + 1, 4) * (255 if self.recipe.pixels else 1)
        self.states, self.later, self.ends = path[:-1], path[1:], torch.arange(STEPS) % 8 == 7
        self.actions, self.rewards = torch.randint(3, (STEPS,)), torch.randn(STEPS)
        self.priorities, self.old = torch.rand(STEPS) + 0.5, torch.randn(STEPS) / 4
        self.illegal = F.one_hot(torch.randint(3, (STEPS,)), 3) * 1e9
        self.model, self.frozen = Network(self.recipe), Network(self.recipe).eval()
        self.optimizer = getattr(torch.optim, self.recipe.optimizer)(self.model.parameters(), 0.01)
        self.scaler = torch.amp.GradScaler("cpu", 8, enabled=self.recipe.wrapper == "scaler")
        arrays = self.states, self.actions, self.rewards, self.later, self.ends
        self.replay = Replay(*(array.numpy() for array in arrays))

    def seen(self, states):
        return states / 255 if self.recipe.pixels else states

    def mean(self, outputs):
        if self.recipe.head == "categorical":
            return outputs.softmax(dim=-1) @ SUPPORT
        return outputs.mean(dim=-1) if self.recipe.distributional else outputs

    def choose(self, how, states, rows):
        if how == "double":
            mode = self.model.training
            values = self.mean(self.model.eval().by_action(states))
            self.model.train(mode)
        else:
            values = self.mean(self.frozen.by_action(states))
        return (values - self.illegal[rows] if how == "masked" else values).argmax(dim=1)

    @torch.no_grad()
    def target(self, row):
        paid, weight, last = 0.0, 1.0, row
        for last in range(row, row + self.recipe.n_step):
            paid, weight = paid + weight * self.rewards[last], weight * self.recipe.gamma
            if self.ends[last]:
                weight = 0.0 if self.recipe.stops else weight
                break
        state = self.seen(self.later[[last]])
        later = self.frozen.by_action(state)[
            0, self.choose(self.recipe.bootstrap, state, [last])[0]
        ]
        if self.recipe.head != "categorical":
            return paid + weight * later
        moved = (paid + weight * SUPPORT).clamp(-3, 3)
        return (1 - (moved - SUPPORT[:, None]).abs() / 1.5).clamp(min=0) @ later.softmax(dim=0)

    def each(self, kind, values, targets, rows, outputs):
        if self.recipe.head == "categorical":
            return F.cross_entropy(values, targets, reduction="none")
        if self.recipe.distributional:
            errors, levels = targets[:, None] - values[..., None], (torch.arange(5) + 0.5) / 5
            huber = F.smooth_l1_loss(errors, 0 * errors.detach(), reduction="none")
            return ((levels[:, None] - (errors < 0) * 1).abs() * huber).mean(dim=2).sum(dim=1)
        squares, old = (values - targets) ** 2, self.old[rows]
        return {
            "squared": squares,
            "huber": F.smooth_l1_loss(values, targets, reduction="none"),
            "half": squares / 2,
            "prioritised": self.priorities[rows] * squares,
            "clipped": squares.maximum((old + (values - old).clamp(-0.2, 0.2) - targets) ** 2),
            "conservative": squares + outputs.logsumexp(dim=1) - values,
        }[kind]

    def loss(self, model, rows, targets):
        outputs = model.by_action(self.seen(self.states[rows]))
        values = outputs[range(len(rows)), self.actions[rows]]
        return self.each(self.recipe.loss, values, targets, rows, outputs).mean()

    @torch.no_grad()
    def fall(self, before, rows, targets):
        """In evaluation mode, with only the weights changed."""
        after = copy.deepcopy(before.eval())
        for old, new in zip(after.parameters(), self.model.parameters(), strict=True):
            old.copy_(new)
        return float(self.loss(before, rows, targets) - self.loss(after, rows, targets))

    def episodes(self):
        arrays = [self.states, self.actions, self.rewards, self.later, self.ends]
        if self.recipe.buffer == "columns":
            arrays[1:3], arrays[4] = (F.one_hot(arrays[1]), arrays[2][:, None]), arrays[4][:, None]
        if self.recipe.buffer == "two environments":
            arrays = [array.unflatten(0, (2, -1)).transpose(0, 1) for array in arrays]
        return self.replay if self.recipe.buffer == "hidden" else tdlens.Episodes(*arrays)

    def watch(self, told, folder):
        def loss(values, targets, steps, streams, outputs):
            return self.each(told.loss, values, targets, steps + streams * STEPS // 2, outputs)

        def policy(states, steps, streams):
            return self.choose(told.bootstrap, states, steps + streams * STEPS // 2)

        options = OPTIONS | {"gamma": told.gamma, "n_step": told.n_step, "target": self.frozen}
        options |= {"loss": loss} if told.loss != "squared" else {}
        options |= {"policy": policy} if told.bootstrap != "target" else {}
        options |= {"prepare": lambda states: states / 255} if told.pixels else {}
        if told.distributional:
            options |= {"atoms": SUPPORT} if told.head == "categorical" else {"quantiles": ATOMS}
        options |= {"folder": folder, "updates": UPDATES}
        return tdlens.Lens(self.model, self.optimizer, self.episodes(), **options)

    def block(self, lens, rows):
        self.replay.actions[rows]
        if lens is None:
            return contextlib.nullcontext()
        if self.recipe.buffer == "two environments":
            return lens.update(rows % (STEPS // 2), rows // (STEPS // 2))
        return lens.update() if self.recipe.buffer == "hidden" else lens.update(rows)

    def update(self, lens, rows, targets):
        wrapper, weights = self.recipe.wrapper, list(self.model.parameters())
        self.optimizer.zero_grad()
        if wrapper == "accumulate":
            with self.block(lens, rows[:8]):
                (self.loss(self.model, rows[:8], targets[:8]) / 2).backward()
            with self.block(lens, rows[8:]):
                (self.loss(self.model, rows[8:], targets[8:]) / 2).backward()
                self.optimizer.step()
            return
        early = self.loss(self.model, rows, targets) if wrapper == "forward first" else None

        def backward():
            loss = self.loss(self.model, rows, targets) if early is None else early
            if wrapper == "decay":
                loss = loss + sum(weight.square().sum() for weight in weights) / 100
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimizer)
            if wrapper in ("clip", "closure", "scaler"):
                nn.utils.clip_grad_norm_(weights, 0.3)

        with self.block(lens, rows):
            if wrapper == "closure":
                self.optimizer.step(backward)
            else:
                backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()

    def train(self, lens=None):
        for _ in range(UPDATES):
            rows, before = torch.randperm(STEPS)[:BATCH].numpy(), copy.deepcopy(self.model)
            targets = torch.stack([self.target(row) for row in rows])
            early = {"forward first": BATCH, "accumulate": 8}.get(self.recipe.wrapper)
            if early and self.recipe.body == "batch norm":
                before(self.seen(self.states[rows[:early]]))  # The step's block begins with these.
            self.update(lens, rows, targets)
            self.falls.append(self.fall(before, rows, targets))
            self.priorities[rows] = torch.rand(BATCH) + 0.5
        return [self.model.state_dict(), torch.get_rng_state()]


def _mistaken(recipe, rng):
    """The loop, and a description of it that is wrong in one way."""
    key = rng.choice([key for key in MISTAKES if key != "loss" or not recipe.distributional])
    if key == "stops":
        return replace(recipe, stops=False), recipe
    other = rng.choice([value for value in GRAMMAR[key] if value != getattr(recipe, key)])
    return recipe, replace(recipe, **{key: other})


def _verdict(seed, folder):
    """Whether the description was right, and what came of it."""
    rng = random.Random(seed)
    recipe = told = Recipe.draw(rng)
    if seed % 2:
        recipe, told = _mistaken(recipe, rng)
    bare, loop = Loop(recipe, seed).train(), Loop(recipe, seed)
    assert_close(loop.train(lens := loop.watch(told, folder)), bare, rtol=0, atol=0)
    traces = lens.traces()
    if "gain" in lens.left_out:
        assert "gain" not in traces and not (folder / "gain.parquet").exists()
        assert "interference" not in traces or "loss" not in traces["interference"]["of"]
        return "refused" if seed % 2 else f"false alarm: {seed} {recipe} {lens.left_out}"
    if own_gain(traces) != pytest.approx(loop.falls, rel=2e-3, abs=2e-6):
        return f"wrong gain: {seed} {recipe} {told} {own_gain(traces)} {loop.falls}"
    return "true"


@pytest.mark.parametrize(
    "seeds", [range(24), pytest.param(range(24, 240), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_a_drawn_loop_gets_its_true_gain_or_none(seeds, tmp_path):
    verdicts = [_verdict(seed, tmp_path / str(seed)) for seed in seeds]
    assert [one for one in verdicts if one not in ("true", "refused")] == []
    assert verdicts.count("true") >= len(seeds) / 2 >= verdicts.count("refused") > len(seeds) / 3


def test_dropout_in_a_pass_before_the_block_is_no_false_alarm(tmp_path):
    recipe = replace(Recipe.draw(random.Random(0)), body="dropout", wrapper="forward first")
    loop = Loop(recipe, 0)
    loop.train(lens := loop.watch(recipe, tmp_path))
    assert own_gain(lens) == pytest.approx(loop.falls, rel=2e-3, abs=2e-6)


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, states, actions):
        return self.layers(torch.cat([states, actions], dim=1))[:, 0]


def _actor_critic(kind, seed, folder, updates, told_gamma=0.9):
    """SAC or TD3, with twins. Returns the Lens, and all that training leaves."""
    torch.manual_seed(seed)
    path, actions, rewards = torch.randn(STEPS + 1, 4), torch.rand(STEPS, 2), torch.rand(STEPS) + 1
    data = tdlens.Episodes(path[:-1], actions, rewards, path[1:], torch.arange(STEPS) % 8 == 7)
    actor, twins, noise = nn.Linear(4, 2), nn.ModuleList([Critic(), Critic()]), torch.Generator()
    frozen, optimizer = copy.deepcopy(twins), torch.optim.Adam(twins.parameters(), 0.02)
    for critic in frozen:
        critic.layers[2].bias.data += 3

    def next_values(states):
        if kind == "TD3":
            jitter = 0.2 * torch.randn(len(states), 2, generator=noise)
            chosen, bonus = actor(states).tanh() + jitter.clamp(-0.5, 0.5), 0
        else:
            chosen = (policy := torch.distributions.Normal(actor(states), 0.5)).sample()
            bonus = -0.2 * policy.log_prob(chosen).sum(dim=1)
        return torch.minimum(*(critic(states, chosen) for critic in frozen)) + bonus

    options = OPTIONS | {"next_values": next_values, "gamma": told_gamma, "updates": updates}
    lens = folder and tdlens.Lens(twins, optimizer, data, folder=folder, single=False, **options)
    for rows in torch.randint(STEPS, (updates, 32)):
        with lens.update(rows) if lens else contextlib.nullcontext():
            later = next_values(data.next_states[rows]).detach()
            wanted = rewards[rows] + 0.9 * ~data.terminated[rows] * later
            optimizer.zero_grad()
            sum(F.mse_loss(q(path[rows], actions[rows]), wanted) for q in twins).backward()
            optimizer.step()
    return lens, [twins.state_dict(), torch.get_rng_state(), noise.get_state()]


@pytest.mark.parametrize("kind", ["SAC", "TD3"])
@pytest.mark.parametrize(
    ("seed", "updates"), [(0, 15), pytest.param(1, 100, marks=pytest.mark.slow)]
)
def test_sampled_targets_are_never_refused(kind, seed, updates, tmp_path):
    lens, watched = _actor_critic(kind, seed, tmp_path, updates)
    assert_close(watched, _actor_critic(kind, seed, None, updates)[1], rtol=0, atol=0)
    assert not lens.left_out and len(own_gain(lens)) >= 0.95 * updates


@pytest.mark.parametrize("kind", ["SAC", "TD3"])
def test_sampled_targets_do_not_hide_a_wrong_discount(kind, tmp_path):
    lens, _ = _actor_critic(kind, 0, tmp_path, 15, told_gamma=0.92)
    assert "gain" in lens.left_out and "gain" not in lens.traces()


class Shared(nn.Module):
    def __init__(self, one_layer):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 16), nn.Tanh())
        self.heads = nn.ModuleList(nn.Linear(16, n) for n in ([3] if one_layer else [2, 1]))

    def forward(self, states):
        features = self.body(states)
        return torch.cat([head(features) for head in self.heads], dim=1)

    def value(self, states):
        return self(states)[:, 2]


@pytest.mark.parametrize("one_layer", [False, True])
def test_ppo_that_shares_a_body_gets_the_true_gain_in_its_clipped_loss(one_layer, tmp_path):
    torch.manual_seed(0)
    agent, states, actions = Shared(one_layer), torch.randn(STEPS, 4), torch.randint(2, (STEPS,))
    returns, old, falls = torch.randn(STEPS), agent.value(states).detach(), []
    optimizer = torch.optim.Adam(agent.parameters(), 0.03)

    def loss(values, wanted, rows):
        clipped = old[rows] + (values - old[rows]).clamp(-0.2, 0.2)
        return 0.25 * torch.maximum((values - wanted) ** 2, (clipped - wanted) ** 2)

    data = tdlens.Episodes(states, actions, returns, starts=torch.arange(STEPS) % 8 == 0)
    options = OPTIONS | {"targets": lambda rows: returns[rows], "loss": loss, "folder": tmp_path}
    lens = tdlens.Lens(agent.value, optimizer, data, **options)
    for rows in torch.randperm(STEPS).split(12):
        with lens.update(rows):
            outputs = agent(states[rows])
            before = loss(outputs[:, 2], returns[rows], rows).mean()
            optimizer.zero_grad()
            (before + F.cross_entropy(outputs[:, :2], actions[rows])).backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()
        falls.append((before - loss(agent.value(states[rows]), returns[rows], rows).mean()).item())
    assert own_gain(lens) == pytest.approx(falls, rel=1e-3, abs=1e-6) and not lens.left_out
