"""What the readers note reaches the step that reads them."""

import pytest

from layoutflow.audit.text import report_line
from layoutflow.errors import DataError


def test_skipped_lines_are_reported(project):
    (project.folder / "in.csv").write_text("Sales\n\nshop,n\nHull,1\nYork,2\nTotal,3\n")
    report = project.declare("sources: {raw: {path: in.csv, format: csv}}\ntables: {t: {input: raw}}").run()["t"]
    assert project.rows("t") == [("Hull", "1"), ("York", "2")]
    assert "2 rows read = 2 kept; skipped 1 blank, 1 title, 1 total line(s)" in report_line(report)


def test_a_renamed_key_stops_its_delivery_among_good_ones(project):
    (project.folder / "2026-01-01.json").write_text('{"id":1,"name":"Ann"}')
    (project.folder / "2026-01-02.json").write_text('{"id":1,"full_name":"Ann"}')
    project.declare("""
        sources: {raw: {path: "{date}.json", format: json, lookback: 1, columns: {id: int, name: string}}}
        tables: {t: {input: raw, mode: append}}
    """)
    with pytest.raises(DataError, match=r"2026-01-02\.json: .*no column 'name'"):
        project.run("2026-01-02")
    assert project.rows("t") == []
