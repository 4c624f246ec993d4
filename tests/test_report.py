from datetime import date

import pytest

from layoutflow.audit.report import figures, render_page
from layoutflow.audit.rules import Expectation, check, graded
from layoutflow.audit.summary import summarize
from layoutflow.formats.listing import Listing
from layoutflow.layout.data_file import DataFile
from layoutflow.layout.hive_paths import partition_folder
from layoutflow.layout.planner import FileTarget
from layoutflow.model.layout import AuditLimits
from layoutflow.results import QueryPlan, RowCounts, RunReport
from layoutflow.sizes import MIB
from tests.browser import browser_page

MARKUP = "<a href='//x'>a</a><img src=x onerror=alert(1)>\"'&amp;"


def audit(file_sizes, run=None, path="/lake/table"):
    """The result for a table with files of these sizes, in MiB, in each partition."""
    partitions = {
        name: [DataFile(f"{name}/{number}.parquet", size * MIB, 1000) for number, size in enumerate(sizes)]
        for name, sizes in file_sizes.items()
    }
    listing, expected = Listing(partitions), Expectation(FileTarget(256 * MIB), AuditLimits())
    return summarize(path, "parquet", listing, expected, graded(check(listing, expected), AuditLimits()), run)


def test_the_page_shows_the_latest_result_with_its_remedy_rows_and_plan():
    run = RunReport(
        token="t",
        step="claims",
        day=date(2026, 1, 5),
        outcome="committed",
        message="",
        seconds=12.34,
        rows=RowCounts(read=1500, kept=1400, filtered=60, deduplicated=30, rejected=10),
        query=QueryPlan(joins=("SortMergeJoin",)),
    )
    latest = audit({"day=1": [250], "day=2": [1, 2, 3]}, run)
    page = " ".join(render_page("nightly", {"claims": [audit({"day=1": [250]}), latest]}).split())
    for text in (
        "<td>4,000",
        "12.3 s",
        '"badge failed"',
        "day=2 (3 small files)",
        latest.findings[0].remedy,
        "1,500 read = 1,400 kept + 60 filtered + 30 deduplicated + 10 rejected",
        "SortMergeJoin. Shuffles: 0, sorts: 0",
        "Past runs",
    ):
        assert text in page

    idle = audit({"day=1": [250]}, run.model_copy(update={"outcome": "unchanged", "rows": RowCounts(), "query": None}))
    page = render_page("nightly", {"claims": [latest, idle]})
    assert all(text in page for text in ("wrote nothing", "1,500 read", "SortMergeJoin"))


def test_the_band_is_half_to_twice_the_target():
    figure = figures.file_sizes(audit({"": [1, 200, 200, 900]}))
    (band,), (bars,) = figure["layout"]["shapes"], figure["data"]
    assert (2 ** band["x0"], 2 ** band["x1"]) == (128 * MIB, 512 * MIB)
    inside = [band["x0"] < middle < band["x1"] for middle in bars["x"]]
    assert list(zip(bars["y"], inside, strict=True)) == [(1, False), (2, True), (1, False)]


def test_one_hot_partition_shows_among_fifty_thousand_on_a_page_that_stays_small():
    result = audit({f"key={key}": [500 if key == 777 else 50] for key in range(50_000)})
    colours = figures.cell_map(result.partitions)["data"][0]["marker"]["colors"]
    assert sorted(colours.count(colour) for colour in set(colours)) == [1, len(colours) - 1]
    page = render_page("large", {"table": [result] * 30})
    assert "The largest is 10.0× the average" in page
    assert len(page) - len(render_page("small", {"table": [audit({"": [1]})]})) < 200_000


def test_pages_without_results_or_files():
    assert "No audit has run yet" in render_page("new", {"table": []})
    assert "File sizes" not in render_page("empty", {"table": [audit({}), audit({})]})


@pytest.mark.platform
@pytest.mark.servers
def test_in_a_browser_markup_is_text_nothing_is_fetched_and_the_theme_is_followed(tmp_path):
    partition = partition_folder(["k"], [MARKUP])
    result = audit({partition: [90, 90], "k=plain": [10]}, path=MARKUP)
    (file := tmp_path / "page.html").write_text(render_page(MARKUP, {MARKUP: [result, result]}), encoding="utf-8")
    with browser_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-drawn]")
        assert page.inner_text("h2") == MARKUP
        assert partition in page.inner_text(".finding li")
        assert MARKUP in "".join(page.locator(".treemap text").all_text_contents())
        assert page.locator("section a, img").count() == 0
        assert page.locator(".chart.js-plotly-plot").count() == 3
        page.emulate_media(color_scheme="dark")
        page.wait_for_selector("html[data-theme=dark]")
    assert (requests, errors) == ([file.as_uri()], [])
