"""A key changes when a result would, and only then."""

import json
import shutil

import pytest

import tdlens
from project import ROOT, Project, counts, read_params
from small import MAZE
from tdlens.errors import UserError
from tdlens.fanout.worker import claim_device
from tdlens.keys import code, vouched
from tdlens.keys.identity import Identities
from tdlens.params import load_params
from tdlens.planning.survey import KINDS
from tdlens.probes.settings import Probing
from tdlens.project.vouching import golden, vouch
from tdlens.report.loading import results, stored

MESSAGE = ("stages/tdlens/settings.py", "this key is missing", "this key is absent")
SARSA = KINDS["offline"].parse({"objective": "sarsa"})


def test_the_present_code_is_vouched_for():
    identities = Identities()
    assert identities.vouched.modules == vouch.present_modules(identities), "Run `tdlens vouch`."
    assert vouch.new_settings() == {}, "Run `tdlens vouch`."


@pytest.mark.parametrize("case", golden.CASES)
def test_a_job_can_be_made_again_from_its_record(case):
    recorded = (settings := golden.settings_of(case)).plain()
    assert settings.parse(json.loads(json.dumps(recorded))).plain() == recorded


def test_a_changed_default_never_renames_a_stored_run(small, monkeypatch):
    def steps():
        (arm,) = results.study_arms(load_params(), "mine", "one")
        return arm.runs[0].setting("capacity_steps")

    def error():
        return tdlens.load_traces("one", "capacity")["error"].to_list()

    small.study(MAZE | {"capacity_probes": 1})
    with small.params() as params:
        params["probes"].pop("capacity_steps", None)
    small.run()
    first = error()
    with monkeypatch.context() as release:
        release.setattr(Probing.model_fields["capacity_steps"], "default", 3)
        release.setitem(stored.DEFAULTS, "capacity_steps", 3)
        Probing.model_rebuild(force=True)
        try:
            with pytest.raises(UserError, match="other settings"):
                steps()
            assert (small.run(), steps()) == ((1, 0), 3)
            assert error() != first
            with small.params() as params:
                params["probes"]["capacity_steps"] = 200
            assert (small.run(), steps()) == ((0, 1), 200)
            for folder in ("data", ".work"):
                shutil.rmtree(folder)
            assert (small.run(), error()) == ((1, 0), first)
        finally:
            release.undo()
            Probing.model_rebuild(force=True)


@pytest.mark.parametrize("case", golden.CASES)
def test_golden_numbers(case):
    claim_device("cpu")
    found, stored = golden.measure(case), golden.stored()[case]
    assert found.keys() == stored.keys()
    assert golden.differences(found, stored) == []


def test_golden_numbers_cover_every_kind_objective_optimiser_network_and_trace():
    from tdlens.learning.settings import NETWORKS, OBJECTIVES, OPTIMIZERS, Learning

    assert {kind for kind, _ in golden.CASES.values()} == KINDS.keys()
    runs = [Learning.pick(settings) for _, settings in golden.CASES.values()]
    for key, names in {
        "objective": OBJECTIVES,
        "optimizer": OPTIMIZERS,
        "network": NETWORKS,
    }.items():
        assert {getattr(run, key) for run in runs} >= set(names)
    manual = (ROOT / "docs/formats.md").read_text()
    manual = manual.partition("## Traces")[2].partition("\n## ")[0]
    traces = {name for row in manual.splitlines() if row.startswith("| `")
              for name in row.split("|")[1].split("`")[1::2]}  # fmt: skip
    assert len(traces) > 15
    assert {name.split()[0] for case in golden.stored().values() for name in case} >= traces


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Keys are read from this project's copy of the code."""
    inside = Project.create(tmp_path / "project", git=False)
    monkeypatch.chdir(inside.root)
    monkeypatch.setitem(code._ROOTS, "tdlens", inside.root / "stages")
    monkeypatch.setattr(vouched, "PATH", inside.root / "stages/tdlens/keys/vouched.json")
    monkeypatch.setattr(golden, "PATH", inside.root / "stages/tdlens/project/vouching/golden.json")
    # The edited code is not what this process runs, so each test says how the numbers move.
    monkeypatch.setattr(golden, "measure", golden.stored().get)
    return inside


def _names():
    identities = Identities()
    plain = {"expert": {"random_only": True}, "rollout": {"seed": 0}, "true_values": {"seed": 0}}
    names = {kind: identities.of(KINDS[kind].parse(plain.get(kind, {}))).digest for kind in KINDS}
    return names | {"sarsa": identities.of(SARSA).digest}


def _changed(before):
    return {job for job, name in _names().items() if name != before[job]}


def test_a_plug_ins_identity_follows_imports_and_data_but_not_prose(plugged):
    plugins = plugged / "stages/plugins"
    (plugins / "data").mkdir()
    (plugins / "outer.py").write_text("from . import inner\n")

    def digest(name, text):
        (plugins / name).write_text(text)
        return Identities().of(KINDS["offline"].parse({"probe": "plugins.outer:Probe"})).digest

    first = digest("inner.py", "x = 1\n")
    assert digest("inner.py", '"""Words."""\r\nx = (\r\n  1  # one\r\n)\r\n') == first
    assert digest("other.py", "y = 1\n") == first
    assert len({first, digest("inner.py", "x = 2\n"), digest("data/table.txt", "3")}) == 3


@pytest.mark.parametrize(
    "edit",
    [
        ("stages/tdlens/fanout/worker.py", "set_flush_denormal(True)", "set_flush_denormal(False)"),
        ("stages/tdlens/fanout/environment.py", '"MKL_NUM_THREADS": "1"', '"MKL_CBWR": "AVX2"'),
    ],
)
def test_a_workers_arithmetic_is_code_that_every_job_runs(edited, edit):
    before = _names()
    edited.replace(*edit)
    assert _changed(before) == before.keys()


def test_a_correction_touches_only_its_jobs_and_outlives_later_edits(edited, monkeypatch):
    before, numbers = _names(), golden.stored()
    numbers["sarsa"]["loss loss"][0] *= 1.01
    monkeypatch.setattr(golden, "measure", numbers.get)
    edited.replace("stages/tdlens/learning/objectives.py", "taken < 0", "taken <= 0")
    unvouched = _names()
    with pytest.raises(UserError, match="changes results, in these short jobs:\n  sarsa: loss"):
        list(vouch.vouch())
    with pytest.raises(UserError, match="Widen `--only`"):
        list(vouch.vouch("a′ was wrong", only=["objective=mc"]))
    assert _names() == unvouched
    list(vouch.vouch("a′ was wrong", only=["objective=sarsa"]))
    assert _changed(before) == {"sarsa"}
    why = Identities().of(SARSA).why_not(before["sarsa"])
    assert why == "results version 2 corrects them: a′ was wrong"
    edited.replace(*MESSAGE)
    list(vouch.vouch())
    # What was computed before the correction had a name is still good.
    assert _names() == before | {"sarsa": unvouched["sarsa"]}


def test_golden_numbers_notice_a_small_edit_to_the_loss(monkeypatch):
    from tdlens import Objective

    loss = Objective.loss
    monkeypatch.setattr(Objective, "loss", lambda *arguments: 1.01 * loss(*arguments))
    assert "loss loss" in golden.differences(golden.measure("mc"), golden.stored()["mc"])


def test_vouching_keeps_what_the_edited_code_has_computed(project):
    project.replace("stages/tdlens/learning/objectives.py", "taken < 0", "0 > taken")
    (block,) = read_params(project.root / "params.yaml")["sizes"]["tiny"]["studies"]["memorisation"]
    for rate in (0.002, 0.003):  # The first pair is set aside, and the second stays in the output.
        project.study(block | {"lr": rate})
        assert counts(project.runs()) == {"mine": (2, 0)}
    project.run("tdlens", "vouch")
    project.study(block | {"lr": [0.002, 0.003]})
    assert counts(project.runs()) == {"mine": (0, 4)}
    project.replace("stages/tdlens/learning/objectives.py", "0 > taken", "taken <= -1")
    project.run("tdlens", "vouch")
    assert counts(project.runs()) == {"mine": (0, 4)}


def test_a_release_that_rewords_and_adds_a_name_and_a_setting_computes_nothing(project):
    project.replace(*MESSAGE)
    settings = "stages/tdlens/learning/settings.py"
    project.replace(settings, '"random_labels")', '"random_labels", "retrace")')
    project.replace(settings, "    lr: Positive", "    horizon: Count = 1\n    lr: Positive")
    assert "`horizon: 1`" in project.run("tdlens", "vouch")
    script = "import tdlens; t = tdlens.load_traces('memorisation', 'loss', settings=['horizon'])"
    assert project.run("python", "-c", f"{script}; print(set(t['horizon']))") == "{1}\n"
    assert project.repro("runs") == {"experts": (0, 1), "rollouts": (0, 1), "memorisation": (0, 2)}
    (block,) = read_params(project.root / "params.yaml")["sizes"]["tiny"]["studies"]["memorisation"]
    project.study(block | {"horizon": [1, 3]})
    assert counts(project.runs()) == {"mine": (2, 2)}
