from datetime import date

import pytest

from layoutflow.model.pipeline import Pipeline
from layoutflow.plan.deliveries import find_delivery


@pytest.fixture
def deliver(tmp_path):
    def deliver(path, *names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("x")
        sources, tables = {"raw": {"path": path, "format": "csv"}}, {"t": {"input": "raw", "mode": "replace"}}
        pipeline = Pipeline(name="p", warehouse="w", sources=sources, tables=tables, folder=tmp_path)
        return find_delivery(pipeline, "raw", date(2026, 3, 4))

    return deliver


def names_in(delivery):
    return [file.path.removeprefix(delivery.root + "/") for file in delivery.files]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("in/a.csv", ["a.csv"]),
        ("in/[1].csv", ["[1].csv"]),
        ("in/*.csv", ["B.CSV", "[1].csv", "a.csv"]),
        ("in/?.csv", ["B.CSV", "a.csv"]),
        ("in/**/c.csv", ["2026-03-04/c.csv", "2026/03/c.csv"]),
        ("in/{date}/*.csv", ["c.csv"]),
        ("in/{date:%Y/%m}", ["c.csv"]),
        ("in/2026*", ["2026-03-04/c.csv", "2026/03/c.csv"]),
    ],
)
def test_a_path_selects_its_files(deliver, path, expected):
    names = ["a.csv", "B.CSV", "[1].csv", "a.txt", "2026-03-04/c.csv", "2026/03/c.csv"]
    assert names_in(deliver(path, *(f"in/{name}" for name in names))) == expected


def test_markers_and_checksums_are_not_data(deliver):
    names = ["_x.csv", "_SUCCESS", ".x.crc", "x.csv.md5", "_temporary/0/x.csv", "~$x.csv", "x.csv.part", "x.tmp"]
    assert names_in(deliver("in", *(f"in/{name}" for name in names))) == ["_x.csv"]


def test_hidden_folders_in_the_path_itself_do_not_hide_files(deliver):
    assert names_in(deliver(".cache/in", ".cache/in/x.csv")) == ["x.csv"]


@pytest.mark.parametrize("path", ["in/{date}", "in/{date}/*.csv", "in/{date}/*/*.csv", "*/{date}/*.csv"])
def test_a_lone_success_marker_is_an_empty_delivery(deliver, path):
    assert not deliver(path, "in/2026-03-03/_SUCCESS").present
    delivery = deliver(path, "in/2026-03-04/_SUCCESS")
    assert (delivery.present, delivery.files) == (True, [])


@pytest.mark.parametrize(
    ("path", "names"),
    [("in/{date}*.csv", ["in/_SUCCESS"]), ("in/{date}/*.csv", ["in/2026-03-04/_SUCCESS", "in/2026-03-04/x.csv.gz"])],
)
def test_a_marker_for_other_files_is_no_delivery(deliver, path, names):
    assert not deliver(path, *names).present


def test_nothing_matching_tells_what_was_looked_for(deliver, tmp_path):
    delivery = deliver("in/{date}/*.csv")
    assert (delivery.present, delivery.pattern) == (False, f"{tmp_path}/in/2026-03-04/*.csv")


def test_the_fingerprint_follows_the_files(deliver, tmp_path):
    first = deliver("in", "in/a.csv").fingerprint
    assert deliver("in", "in/_SUCCESS").fingerprint == first
    (tmp_path / "in/a.csv").write_text("longer")
    assert deliver("in").fingerprint != first
