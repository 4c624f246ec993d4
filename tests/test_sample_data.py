from datetime import date

from layoutflow.cli.sample_data import write_sample_data


def test_a_day_is_the_same_whenever_it_is_written_and_is_never_rewritten(tmp_path):
    def logs(folder):
        return tmp_path / folder / "logs" / "2026-03-01" / "events.tsv.gz"

    write_sample_data(tmp_path / "a", date(2026, 3, 1), days=1)
    written = logs("a").stat().st_mtime_ns
    for folder in "ab":
        write_sample_data(tmp_path / folder, date(2026, 3, 2), days=2)
    assert logs("a").stat().st_mtime_ns == written
    assert logs("a").read_bytes() == logs("b").read_bytes()
