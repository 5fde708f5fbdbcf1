"""The report's page in a real browser, on a desk and on a phone."""

import shutil
from types import SimpleNamespace

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from tdlens.report.catalogue import CLAIMS
from tdlens.report.page.answers import QUESTIONS, answers, twin_reading
from tdlens.report.page.glossary import terms_in
from tdlens.report.stats.intervals import Interval
from tdlens.report.stats.verdicts import OUTCOMES, Twin, Verdict

pytestmark = pytest.mark.xdist_group("several")
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
BY_ID = {claim.id: claim for claim in CLAIMS}


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as driver:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
        yield driver.chromium.launch(executable_path=path, args=offline)


@pytest.fixture(params=[DESK, PHONE], ids=["desk", "phone"])
def page(browser, several, request):
    page, trouble = browser.new_page(viewport=request.param), []
    for event in ("pageerror", "requestfailed"):
        page.on(event, lambda problem: trouble.append(problem))
    page.goto((several.root / "reports/tiny/index.html").as_uri())
    yield page
    page.close()
    assert trouble == []


def _on_screen(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box and -1 <= box["y"] < page.viewport_size["height"] - 20


def test_the_first_screen_gives_an_answer_and_how_far_to_trust_it(page, several):
    assert _on_screen(page, "#trust") and _on_screen(page, "#answers li")
    assert "1/5,000 of the updates" in page.inner_text("#trust")
    assert QUESTIONS["G4"] in page.inner_text("#answers")
    assert (
        page.evaluate("document.documentElement.scrollHeight") < 12 * page.viewport_size["height"]
    )
    page.click("text=1 run diverged")
    assert _on_screen(page, "td:has-text('MinAtarBreakout_q_learning_sgd_lr=100.0_seed0')")


def test_the_filter_lists_the_claims_of_each_verdict(page, several):
    rows = pl.read_csv(several.root / "reports/tiny/claims.csv")
    outcomes = {
        row["id"]: row["verdict"] if row["tested"] else "not tested"
        for row in rows.iter_rows(named=True)
        if "-" not in row["id"]
    }
    assert len(set(outcomes.values())) > 1
    for outcome in OUTCOMES:
        page.check(f"#filter [value='{outcome}']")
        shown = page.locator("section .entry:visible").evaluate_all("all => all.map(e => e.id)")
        assert sorted(shown) == sorted(id for id in outcomes if outcomes[id] == outcome)
    page.click("#answers a")  # The filter does not hide where a link leads.
    assert _on_screen(page, "#G4 > div")


def test_a_claim_holds_its_evidence_and_leads_to_a_readable_figure(page, several):
    page.click("#G4 > summary")
    words = page.inner_text("#G4")
    for part in (
        "G4-single",
        "With shuffled states",
        "On MinAtarBreakout alone",
        "expert's values",
    ):
        assert part in words
    page.click("#G4-single a")
    assert _on_screen(page, "#narrow_peak_single")
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    page.evaluate("document.querySelectorAll('img').forEach(one => one.loading = 'eager')")
    page.wait_for_function("[...document.images].every(one => one.complete)")
    scales = page.evaluate("[...document.images].map(one => one.width / one.naturalWidth)")
    assert len(scales) > 40 and min(scales) > 0.59  # Their smallest type is 11 pixels high.
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def _verdict(verdict, twin=None, gap=None, id="G4"):
    twin = twin and Twin(Interval(*twin), twin[0] + gap[0], Interval(*gap), 1, 1, 1, 1)
    return Verdict(BY_ID[id], verdict, tested=True, twin=twin)


@pytest.mark.parametrize(
    ("verdict", "twin", "gap", "reading"),
    [
        ("supported", (2, 1, 3), (-1, -2, -0.5), "the same holds"),
        ("supported", (2, 1, 3), (0.1, -1, 1), "the same holds"),
        ("supported", (2, 1, 3), (3, 2, 4), "Part of that"),
        ("supported", (0.1, -1, 1), (3, 2, 4), "does not show"),
        ("supported", (-2, -3, -1), (5, 4, 6), "does not show"),
        ("supported", (1, -1, 3), (1, -1, 3), "do not clearly differ"),
        ("contradicted", (-2, -3, -1), (0.1, -1, 1), "the same holds"),
    ],
)
def test_a_twin_is_read_by_its_own_interval_and_by_the_gap(verdict, twin, gap, reading):
    assert reading in twin_reading(_verdict(verdict, twin, gap))


def test_an_answer_says_if_another_estimator_gives_the_opposite():
    others = [SimpleNamespace(verdict=verdict) for verdict in ("inconclusive", "contradicted")]
    (answer,) = answers([[_verdict("supported"), *others], [Verdict(BY_ID["R6"])]])
    assert answer[1:3] == ("Yes", "Measured in another way, the answer is no.")


def test_every_question_has_its_claim_and_every_code_word_its_meaning():
    assert QUESTIONS.keys() <= BY_ID.keys()
    found = {term.name for term in terms_in("reg and td_star: near gain, srank")}
    assert found == {"reg", "td_star", "near, far", "gain", "srank"}
    assert terms_in("Again, a region of the gain paper") == []
