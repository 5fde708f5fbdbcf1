"""Publishing a size's traces to git, and redrawing it from a fresh clone."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import synthetic
import tdlens
from project import Project, counts
from tdlens.papers.client import declare
from tdlens.params import check_params, load_params
from tdlens.params.studies import expand
from tdlens.published.replicates import replicates
from tdlens.report.loading.results import Results
from tdlens.store.chdir import chdir

pytestmark = pytest.mark.xdist_group("several")


def _subjects(project):
    return project.run("git", "log", "--reverse", "--format=%s").splitlines()


def _clone(project, root):
    project.run("git", "clone", "--quiet", ".", str(root))
    return Project(root)


@pytest.mark.parametrize("size", [synthetic.SIZE, "workstation"])
def test_the_replicates_hold_each_run_of_a_size_once(size):
    params = synthetic.parameters(3) | {"size": size}
    params["sizes"][size]["studies"]["rank"][0]["max_seeds"] = 2
    params = check_params(params)
    whole = [(study, r.name) for study in params.studies for r in expand(params, size, study)]
    parts = [
        (store.root.name, name)
        for replicate in replicates(params)
        for store, name in replicate.jobs(size)
        if store.root.name != "experts"
    ]
    assert sorted(parts) == sorted(whole)


def _excess(root):
    with chdir(root):
        return declare.CLAIMS["G4-excess"].effect(Results.load(load_params(), "tiny")).known()


def test_a_clone_redraws_what_the_pipeline_drew(several, tmp_path):
    ours = several.copy(tmp_path / "ours")
    ours.commit()
    (ours.root / "notes.txt").write_text("Not to be committed.")
    ours.run("git", "add", "notes.txt")
    output = ours.run("tdlens", "publish", "tiny", "--most", "5")
    assert "holds 5 of 6 replicates" in output
    assert not any(computed for computed, _ in counts(output).values())
    assert "tiny is not drawn: it has 5 of its 6" in ours.run("tdlens", "redraw")
    assert "up to date" in ours.run("dvc", "status")
    assert ours.run("git", "status", "--porcelain").split() == ["A", "notes.txt"]

    # The machine is lost. Another has only what was committed, and computes only the rest.
    second = _clone(ours, tmp_path / "second")
    output = second.run("tdlens", "publish", "tiny")
    assert output.count("Computing") == 1 and counts(output)["experts"] == (1, 0)
    assert _subjects(second)[1:] == [
        "Fix the parameters of tiny",
        *(
            f"Publish tiny: MinAtar{game}, seed {seed}"
            for seed in range(3)
            for game in ("Breakout", "SpaceInvaders")
        ),
    ]

    reader = _clone(second, tmp_path / "reader")
    with reader.params() as params:
        params["learning"]["lr"] = 0.5
    assert "computed" not in reader.run("tdlens", "redraw")
    drawn, redrawn = (project.root / "reports/tiny" for project in (several, reader))
    names = [sorted(p.relative_to(root) for p in root.rglob("*")) for root in (drawn, redrawn)]
    assert names[0] == names[1]
    tables = [name for name in names[0] if name.suffix == ".csv"]
    assert len(tables) > 25
    for name in tables:
        wanted, found = (pl.read_csv(r / name, infer_schema_length=None) for r in (drawn, redrawn))
        assert_frame_equal(found, wanted, rel_tol=1e-4, abs_tol=1e-6)
    # These runs bear no verdict, so the tables have no effect to compare.
    wanted, found = (_excess(root) for root in (several.root, reader.root / "published/tiny"))
    assert wanted and found == pytest.approx(wanted, rel=1e-4, abs=1e-6)
    assert "begun with other parameters" in reader.run("tdlens", "publish", "tiny", fails=True)

    whole, pooled = (
        tdlens.load_traces("supervised", project=root).filter(pl.col("estimator") == "step")
        for root in (several.root, reader.root / "published/tiny")
    )
    assert len(pooled) < len(whole) / 2 and pooled["count"].sum() == whole["count"].sum()

    url, copy = f"file://{second.root}", tmp_path / "copy"
    reader.run("dvc", "get", url, "published/tiny/data/tiny/runs/supervised", "--out", str(copy))
    assert tdlens.load_traces(copy, "features")["run"].n_unique() == 6


def test_an_unknown_size_is_named(project):
    assert "holds no published size" in project.run("tdlens", "redraw", fails=True)
    project.run("tdlens", "publish", "tiny", "--most", "0")
    assert "Did you mean `tiny`" in project.run("tdlens", "redraw", "tinny", fails=True)
