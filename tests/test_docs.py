"""The manual against the repository, and the findings against the published tables."""

import re
import subprocess
from collections import Counter

import polars as pl
import pytest

from project import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FINDINGS = (ROOT / "docs/findings.md").read_text()
ID = r"[GR]\d+[abc]?"


def git(*arguments):
    """A rerun replaces the published files, so they are read from the last commit."""
    command = ["git", *arguments]
    if not (ROOT / ".git").exists() or subprocess.call(["git", "log", "-0"], cwd=ROOT):
        pytest.skip("not a clone")
    return subprocess.check_output(command, cwd=ROOT)


def published(name):
    return pl.read_csv(git("show", f"HEAD:reports/{name}"))


def table(first_cell):
    """The cells of the findings' rows that start with this pattern."""
    rows = re.findall(rf"^\| ((?:{first_cell}) \|.*)\|$", FINDINGS, re.MULTILINE)
    assert rows
    return [[cell.strip() for cell in row.split("|")] for row in rows]


def assert_quotes(cell, values):
    printed = re.findall(r"-?\d+\.?\d*", cell.replace("−", "-"))
    for text, value in zip(printed, values, strict=True):
        assert float(text) == round(value, len(text.partition(".")[2])), cell


def sources_verdicts():
    rows = published("laptop/claims.csv").filter(pl.col("id").str.contains(f"^{ID}$"))
    return {
        row["id"]: "not tested" if row["effect"] is None else row["verdict"]
        for row in rows.iter_rows(named=True)
    }


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text())
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_findings_list_every_verdict():
    rows = table("supported|contradicted|inconclusive|not tested")
    listed = {id: verdict for verdict, *cells in rows for id in re.findall(ID, " ".join(cells))}
    assert listed == sources_verdicts()


def test_the_readme_counts_the_verdicts():
    counts = Counter(sources_verdicts().values())
    line = re.search("Of the sources' .*", (ROOT / "README.md").read_text())[0]
    order = ("supported", "contradicted", "inconclusive", "not tested")
    assert_quotes(line, [counts.total(), *(counts[verdict] for verdict in order)])


def test_the_findings_quote_the_published_effects():
    claims = published("laptop/claims.csv")
    for id, _, effect, *_ in table(ID):
        assert_quotes(effect, claims.filter(id=id).select("effect", "low", "high").row(0))


def test_the_findings_quote_our_hypotheses_on_each_game():
    for id, size, *cells in table("X[12]"):
        claims = published(f"{size.strip('`')}/claims_by_game.csv")
        for game, cell in zip(("Asterix", "Seaquest"), cells, strict=True):
            row = claims.filter(id=id, game=game)
            assert_quotes(cell, row.select("effect", "low", "high").row(0))
            assert cell.endswith(row["verdict"].item())


def test_the_findings_quote_the_two_factors():
    near = pl.col("x").abs().is_between(1, 10) & pl.col("game").is_in(["Asterix", "Seaquest"])
    for objective, *cells in table("`(?:reg|q_learning|sarsa)`"):
        # Where a panel has only `reg`, its series are named by their optimiser alone.
        series = pl.col("series").str.extract(r"^(\w+),").fill_null("reg") == objective.strip("`")
        means = [
            published(f"{size}/evaluation/gain_factors.csv")
            .filter(near, series, pl.col("panel").str.contains(factor))["y"]
            .mean()
            for factor in ("Reach", "Error correlation")
            for size in ("laptop", "paper_check")
        ]
        assert_quotes(" ".join(cells), means)


def test_the_published_result_is_under_five_megabytes():
    files = git("ls-tree", "-rl", "HEAD", "reports").splitlines()
    assert sum(int(line.split()[3]) for line in files) < 5_000_000
