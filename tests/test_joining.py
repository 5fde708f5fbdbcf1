"""Packed replicates, and one report of several published sizes."""

import io
import shutil
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import synthetic
import tdlens
from project import typed
from small import MAZE, git
from tdlens.papers.client import CLAIMS
from tdlens.published import publishing
from tdlens.report.loading.joining import Source, joined
from tdlens.report.stats.judging import judge
from tdlens.store import packs

PUBLISHED = Path("published")
BY_ID = {claim.id: claim for claim in CLAIMS}


def _publish(size="mine", most=None, pack=False):
    return list(publishing.publish(size, PUBLISHED, most, pack))[-1]


def _features(size="mine"):
    return tdlens.load_traces("one", "features", project=PUBLISHED / size)


def test_a_packed_size_goes_on_and_reads_the_same_from_what_git_holds(publishable):
    _publish()
    plain = _features()
    git("rm", "-r", "--quiet", "published")
    git("commit", "--quiet", "--message", "Start again")
    assert "holds 1 of 2" in _publish(most=1, pack=True)
    shutil.rmtree(PUBLISHED / "mine/data")
    with publishable.params() as params:  # The folder alone now defines the size.
        params |= {"size": "other", "sizes": {"other": params["sizes"]["mine"]}}
    assert "holds 2 of 2" in _publish()
    assert [Path(name).name for name in git("ls-files").split()] == [
        *(".gitattributes", ".gitignore", "params.yaml"),
        *("Pole-seed0.traces.tar.xz", "Pole-seed1.traces.tar.xz"),
    ]
    shutil.rmtree(PUBLISHED / "mine/data")
    assert_frame_equal(_features(), plain)
    assert not git("status", "--porcelain", "published")
    spectra = tdlens.load_traces("one", "spectrum", project=PUBLISHED / "mine")
    assert 0 in plain["update"] and 0 not in spectra["update"]
    assert spectra["update"].max() == plain["update"].max()
    for folder in ("", "mine", "mine/data/mine/runs/one"):  # Without its parameters, too.
        shutil.rmtree(PUBLISHED / "mine/data")
        assert len(tdlens.diagnose(PUBLISHED / folder).runs) == plain["run"].n_unique()


def test_packing_a_published_size_takes_its_plain_files_out_of_git(publishable):
    def files():
        found = (PUBLISHED / "mine/data/mine").rglob("*.*")
        return {path: path.read_bytes() for path in found if path.is_file()}

    _publish()
    before = files()
    _publish(pack=True)
    assert before and files() == before
    assert "/data/" not in git("ls-tree", "-r", "--name-only", "HEAD")
    assert not git("status", "--porcelain", "published")
    shutil.rmtree(PUBLISHED / "mine/data")
    packs.unpack(PUBLISHED / "mine")
    assert files() == before


def _archive(home, name, version="1"):
    (path := home / "replicates/a.traces.tar.xz").parent.mkdir()
    with tarfile.open(path, "w:xz", pax_headers={"format_version": version}) as tar:
        tar.addfile(tarfile.TarInfo(name), io.BytesIO())
    return path


@pytest.mark.parametrize("name", ["params.yaml", "data/../params.yaml"])
def test_an_archive_writes_nothing_outside_data(tmp_path, name):
    _archive(tmp_path, name)
    with pytest.raises(tdlens.UserError, match="damaged"):
        packs.unpack(tmp_path)
    assert not (tmp_path / "params.yaml").exists()


def test_readers_at_the_same_time_unpack_once(tmp_path, monkeypatch):
    _archive(tmp_path, "data/a")
    extracted = []
    monkeypatch.setattr(packs, "_extract_all", lambda *given: extracted.append(time.sleep(0.2)))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(packs.unpack, [tmp_path] * 3))
    assert len(extracted) == 1


def test_a_newer_or_cut_archive_is_named(tmp_path):
    path = _archive(tmp_path, "data/a", version="2")
    with pytest.raises(tdlens.UserError, match="Upgrade tdlens"):
        packs.unpack(tmp_path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(tdlens.UserError, match=r"a\.traces\.tar\.xz is damaged"):
        packs.unpack(tmp_path)


def test_sizes_that_differ_only_in_their_seeds_are_drawn_as_one(publishable):
    publishable.study(MAZE | {"lr": [0.01, 0.001], "label": ["fast", "slow"]})
    with publishable.params() as params:
        mine = params["sizes"]["mine"]
        params["sizes"] |= {"more": mine | {"seeds": [2]}, "every": mine | {"seeds": [0, 1, 2]}}
        params["hypotheses"] = {
            "rank": {"arms": ["fast", "slow"], "measure": "srank", "expect": "lower"}
        }
    for size in ("mine", "more", "every"):
        _publish(size, pack=size == "more")
    (line,) = publishing.redraw(["mine", "more"], PUBLISHED, "both")
    assert line.endswith("reports/both/index.html")
    list(publishing.redraw(["every"], PUBLISHED))
    both, every = (pl.read_csv(f"reports/{name}/one/one_rank.csv") for name in ("both", "every"))
    assert set(both["runs"]) == {3}
    assert_frame_equal(both, every)
    assert [*pl.read_csv("reports/both/claims.csv")["id"]] == ["mine/rank", "more/rank"]


def test_each_size_compares_the_arms_of_its_own_studies(publishable):
    publishable.study(MAZE | {"lr": [0.01, 0.001], "label": ["fast", "slow"]})
    _publish("mine")
    with publishable.params() as params:
        mine = params["sizes"]["mine"]
        studies = dict.fromkeys(["one", "two"], mine["studies"]["one"])
        params["sizes"]["other"] = mine | {
            "runs": mine["runs"] | {"gamma": 0.5},
            "studies": studies,
        }
        params["size"], params["studies"] = "other", [*studies]
    _publish("other")
    list(publishing.redraw(["mine", "other"], PUBLISHED, "both"))
    list(publishing.redraw([], PUBLISHED))
    for study, sizes in {"one": ["mine", "other"], "two": ["other"]}.items():
        both, *each = (
            pl.read_csv(f"reports/{name}/{study}/differences.csv")["effect"].to_list()
            for name in ("both", *sizes)
        )
        assert both == [effect for alone in each for effect in alone]
    assert Path("reports/both/index.html").read_text().count("differences.csv") == 3
    for study, sizes in {"one": {"mine", "other"}, "two": {""}}.items():  # They share a game.
        titles = pl.read_csv(f"reports/both/{study}/{study}_rank.csv")["panel"]
        assert {title.partition(", in ")[2] for title in titles} == sizes


def _source(truth, seeds, studies, **changes):
    params = synthetic.parameters(3)
    params["sizes"][synthetic.SIZE] |= {"seeds": seeds} | changes
    return Source(typed(params), synthetic.results(truth, 3, studies=studies, params=params))


def test_the_first_size_that_tests_a_claim_decides_it():
    first = _source(1, [0, 1, 2], ["evaluation"])
    games = {"games": ["MsPacman", "Seaquest"]}
    second = _source(-1, [3, 4, 5], ["evaluation", "supervised"], **games)
    results = joined("both", [first, second])
    verdict, by_game = judge(BY_ID["G5"], results)
    assert (verdict.outcome, verdict.games) == ("supported", ("Asterix", "MsPacman"))
    outcomes = {game: alone.outcome for game, alone in by_game.items()}
    assert outcomes == {"Asterix": "supported", "MsPacman": "supported", "Seaquest": "contradicted"}
    assert judge(BY_ID["G4"], results)[0].outcome == "contradicted"


def test_an_untested_claim_takes_its_reason_from_the_size_that_has_its_runs():
    params = synthetic.parameters(3)
    unlearnt = synthetic.results(1, 3, studies=["control"], random_score=5e3, params=params)
    sources = [_source(1, [0, 1, 2], ["evaluation"]), Source(typed(params), unlearnt)]
    assert "have not learnt" in judge(BY_ID["G17"], joined("both", sources))[0].note


@pytest.mark.parametrize(
    ("seeds", "changes", "counted"),
    [([3, 4, 5], {}, 6), ([2, 3, 4], {}, 3), ([3, 4, 5], {"rollouts": {"steps": 7000}}, 3)],
)
def test_only_fresh_seeds_of_the_same_design_are_pooled(seeds, changes, counted):
    sources = [_source(1, [0, 1, 2], ["evaluation"]), _source(1, seeds, ["evaluation"], **changes)]
    assert judge(BY_ID["G5"], joined("both", sources))[0].seeds == counted


@pytest.mark.parametrize(
    ("section", "change", "counted"),
    [
        ("learning", {"clip_rewards": True}, 6),  # On Atari, that is what `auto` means.
        ("learning", {"clip_rewards": False}, 3),
        ("learning", {"lr": 0.5}, 3),
        ("atari", {"sticky": 0.0}, 3),
        ("online", {"evaluate_untrained": False}, 6),  # No run on a recording reads it.
    ],
)
def test_pooling_goes_by_what_the_runs_were_made_with(section, change, counted):
    params = synthetic.parameters(3)
    params["sizes"][synthetic.SIZE]["seeds"] = [3, 4, 5]
    params[section] |= change
    later = Source(typed(params), synthetic.results(1, 3, studies=["evaluation"], params=params))
    sources = [_source(1, [0, 1, 2], ["evaluation"]), later]
    assert judge(BY_ID["G5"], joined("both", sources))[0].seeds == counted


def test_an_arm_of_the_later_size_alone_is_matched_with_the_pooled_ones():
    params = synthetic.parameters(3)
    params["learning"]["clip_rewards"] = True
    params["sizes"][synthetic.SIZE]["seeds"] = [3, 4, 5]
    params["sizes"][synthetic.SIZE]["studies"]["evaluation"].append({"target_period": 7})
    later = Source(typed(params), synthetic.results(1, 3, studies=["evaluation"], params=params))
    results = joined("both", [_source(1, [0, 1, 2], ["evaluation"]), later])
    usual = results.one("evaluation", objective="q_learning", optimizer="adam")
    short, same = results.variants("evaluation", usual, "target_period")
    assert (short["target_period"], same) == (7, usual)
    assert {run.seed for run in usual.runs} == {*range(6)}
