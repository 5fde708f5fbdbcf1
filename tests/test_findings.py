"""The findings against the published tables, and those against the published traces."""

import re
import subprocess
from collections import defaultdict

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import ttest_rel

import tdlens
from project import RELEASED, ROOT, Project, read_params
from tdlens.params import load_params
from tdlens.published.replicates import replicates

FINDINGS = (ROOT / "docs/findings.md").read_text()
GROUPS = {"Asterix MsPacman Seaquest": "Atari", "MinAtarBreakout MinAtarSpaceInvaders": "MinAtar"}


def git(*arguments):
    """A redraw replaces the published files, so they are read from the last commit."""
    if not (ROOT / ".git").exists() or subprocess.call(["git", "log", "-0"], cwd=ROOT):
        pytest.skip("not a clone")
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


def published(name):
    return pl.read_csv(git("show", f"HEAD:reports/published/{name}"), infer_schema_length=None)


def rows_with(column):
    """The rows of those of the findings' tables that have this column, by their headers."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", FINDINGS, re.MULTILINE):
        header, _, *lines = (
            [cell.strip().replace("**", "") for cell in line.split("|")[1:-1]]
            for line in table.splitlines()
        )
        rows += [dict(zip(header, cells, strict=True)) for cells in lines if column in header]
    assert rows
    return rows


def assert_quotes(text, values):
    printed = re.findall(r"-?\d+(?:\.\d+)?", text.replace("−", "-"))
    for number, value in zip(printed, values, strict=True):
        assert float(number) == round(value, len(number.partition(".")[2])), text


def games_of(row):
    games = row["on_games"] or ""
    listed = ", ".join(games.split()).replace("MinAtar", "").replace("SpaceI", "Space I")
    return GROUPS.get(games, listed)


def by_part(parts, words_of):
    """As in `a, c: supported; b: inconclusive`, or one word if the parts agree."""
    letters = defaultdict(list)
    for letter, row in parts.items():
        if words := words_of(row):
            letters[words].append(letter)
    if len(letters) < 2:
        return "".join(letters)
    return "; ".join(f"{', '.join(some)}: {words}" for words, some in letters.items())


@pytest.fixture(scope="module")
def claims():
    return {row["id"]: row for row in published("claims.csv").iter_rows(named=True)}


@pytest.fixture(scope="module")
def sources(claims):
    """The rows that decide each of the sources' claims, by their letters."""
    found = defaultdict(dict)
    for id, row in claims.items():
        if match := re.fullmatch(r"([GIR]\d+)([abc]?)", id):
            found[match[1]][match[2]] = row
    return found


def test_each_of_the_sources_claims_is_given_with_its_games_and_verdict(sources):
    listed = {row["Id"]: (row["Games"], row["Verdict"]) for row in rows_with("The sources claim")}
    assert listed == {
        id: (by_part(parts, games_of), by_part(parts, lambda row: row["verdict"]))
        for id, parts in sources.items()
    }


def test_each_quoted_effect_is_the_reports(claims):
    """A column names a size, or the end of a hypothesis's id. A row may quote one game's part."""
    parts = published("claims_by_game.csv").rename({"game": "on_games"}).iter_rows(named=True)
    on = {(row["id"], games_of(row)): row for row in (*parts, *claims.values())}
    quoted = set()
    for row in rows_with("Needs"):
        for column, cell in row.items():
            if name := re.search(r"`(\w+)`", column):
                id = row["Id"].strip("`")
                id = id + name[1] if name[1].startswith("_") else f"{name[1]}/{id}"
                claim = claims[id] if cell else None
            else:
                claim = on[row["Id"], row["Games"]] if column == "Effect" else None
            if claim:
                numbers = [claim[name] for name in ("effect", "low", "high") if claim["tested"]]
                assert_quotes(cell, numbers)
                assert cell.endswith(claim["verdict"]), claim["id"]
                needs = re.sub(r"within ±(.+)", r"between -\1 and \1", row["Needs"])
                assert needs == claim["holds_if"]
                quoted.add((claim["id"], games_of(claim)))
    ours = {(id, games_of(row)) for id, row in claims.items() if re.fullmatch(r"X\d+|\w+/.*", id)}
    assert not ours - quoted, "no claim of our own may go unreported"


@pytest.mark.parametrize("page", ["README.md", "docs/findings.md"])
def test_the_counts_of_verdicts(page, sources):
    each = [{row["verdict"] for row in one.values()} for id, one in sources.items() if id[0] != "I"]
    tested = sum(verdicts != {"not tested"} for verdicts in each)
    settled = sum(bool(verdicts & {"supported", "contradicted"}) for verdicts in each)
    sentence = re.search(r"Of the two sources' [^.]*", (ROOT / page).read_text())[0]
    assert_quotes(sentence, [len(each), tested, settled])


def test_the_findings_quote_the_null_and_the_twin_of_the_main_claim(claims):
    for words, name in (("its null is", "null_effect"), ("shuffled states it is", "twin")):
        mean = "twin_effect" if name == "twin" else name
        text = re.search(rf"{words} (.*?\])", FINDINGS)[1]
        assert_quotes(text, [claims["G4"][key] for key in (mean, f"{name}_low", f"{name}_high")])


RANK = "rank/{}_adam_weight_decay=0.0_{}gain_period=0_delta=False{}".format
Q_LEARNING, RETURNS = RANK("q_learning", "", ""), RANK("mc", "", "")
DOUBLED = RANK("q_learning", "target_period=960_", "_updates=48000")


@pytest.mark.parametrize(
    ("words", "size", "first", "second", "measure"),
    [
        ("from returns by", "overnight", Q_LEARNING, RETURNS, "capacity_error"),
        ("by then higher by", "invaders", "λ = 0.8", "λ = 0", "held_out_value_error"),
        ("untrained network's, by", "invaders", "untrained by TD", "TD by TD", "centred_reach"),
    ],
)
def test_the_comparisons_that_are_in_no_table(monkeypatch, words, size, first, second, measure):
    monkeypatch.chdir(ROOT / "published" / size)
    gap = tdlens.compare(first, second, measure)
    assert_quotes(re.search(rf"{words} (.*?\])", FINDINGS)[1], [gap.effect, gap.low, gap.high])


@pytest.mark.parametrize(
    ("words", "sizes", "arms"),
    [
        ("five fresh ones by", ["atari"], (Q_LEARNING, RETURNS)),
        ("that error changes by", ["overnight", "atari"], (DOUBLED, Q_LEARNING)),
    ],
)
def test_the_capacity_gaps_with_fresh_seeds(words, sizes, arms):
    """Too few of these runs have learnt for `compare`, so they are worked out from the traces."""
    trace = pl.concat(
        tdlens.load_traces("rank", "capacity", project=ROOT / "published" / size).select(
            "run", "seed", "update", "error"
        )
        for size in sizes
    )
    ends = trace.filter(pl.col("update") == pl.col("update").max().over("run")).sort("seed")
    first, second = (
        ends.filter(pl.col("run").str.contains(f"Seaquest_{arm.partition('/')[2]}_seed"))["error"]
        for arm in arms
    )
    assert len(first) == 5 * len(sizes)
    gap = [(first - second).mean(), *ttest_rel(first, second).confidence_interval()]
    assert_quotes(re.search(rf"{words} (.*?\])", FINDINGS)[1], gap)


@pytest.mark.parametrize(("folder", "megabytes"), [("reports", 5), ("published", 50)])
def test_what_git_holds_is_small(folder, megabytes):
    files = git("ls-tree", "-rl", "HEAD", folder).splitlines()
    assert 0 < sum(int(line.split()[3]) for line in files) < megabytes * 1e6


@pytest.mark.parametrize("size", RELEASED)
def test_the_published_runs_are_those_of_the_size(size):
    home = ROOT / "published" / size
    # The project's file no longer has `minatar`, which is defined beside its traces alone.
    params = load_params((home if size == "minatar" else ROOT) / "params.yaml", size=size)
    params = params.but(size=size, studies=read_params(home / "params.yaml")["studies"])
    gain = tdlens.load_traces("evaluation", "gain", project=home)
    assert all(replicate.is_in(home) for replicate in replicates(params))
    assert gain["seed"].n_unique() == 5 and gain["gain"].is_finite().all()


@pytest.mark.slow
def test_a_fresh_clone_redraws_the_published_tables(tmp_path):
    git("clone", "--quiet", ".", str(tmp_path / "clone"))
    clone, recipe = Project(tmp_path / "clone"), ["make", "--dry-run", "-o", "env", "published"]
    command = re.search(r"bin/(tdlens .*)", subprocess.check_output(recipe, cwd=ROOT, text=True))
    assert "computed" not in clone.run(*command[1].split())
    home = "reports/published/"
    files = git("ls-tree", "-r", "--name-only", "HEAD", home).decode().split()
    assert f"{home}claims.csv" in files and all((clone.root / file).exists() for file in files)
    for file in (file for file in files if file.endswith(".csv")):
        redrawn = pl.read_csv(clone.root / file, infer_schema_length=None)
        assert_frame_equal(redrawn, published(file.removeprefix(home)), rel_tol=1e-5, abs_tol=1e-8)
