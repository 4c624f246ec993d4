"""What a late row, one more hour and a year's backfill cost."""

import re
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import LAYOUTFLOW, OUT, Race, clear_output, data_files, pipeline_file, stock, timed
from benchmarks.shapes import SHAPES
from benchmarks.writes import Rows
from layoutflow.model.periods import label
from layoutflow.sizes import MIB

FIRST_DAY = date(2026, 1, 1)
BY_DATE = {"partition_by": "date"}


def _deliver(file: Path, rows: pa.Table, day: date) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows.drop_columns("date").append_column("date", pa.repeat(day, len(rows))), file)


def _run(file: Path, first: date, last: date | None = None) -> list[str]:
    return [LAYOUTFLOW, "run", str(file), "--start", label(first), "--end", label(last or first)]


def late_row(rounds: int) -> Rows:
    """One late row under a 7-day window, on 1,000 days of 2,000 rows"""
    clear_output()
    days, rows = [FIRST_DAY + timedelta(days=offset) for offset in range(1_000)], SHAPES["zipf"](2_000, 0)
    for day in days:
        _deliver(OUT / "landing" / str(day) / "0.parquet", rows, day)
    window = {
        "input": {"logs": {"before": 6}},
        "sql": "SELECT :date AS date, count(DISTINCT user_id) AS users, count(*) AS hits FROM logs",
        "incremental": True,
        "mode": "replace_partitions",
        "layout": BY_DATE,
    }
    tables = {"logs": {"input": "raw", "mode": "append", "layout": BY_DATE}, "weekly": window}
    file = pipeline_file({"raw": {"path": OUT / "landing" / "{date}", "format": "parquet"}}, tables)
    first_load, seconds, rewritten = timed(_run(file, days[0], days[-1])), [], set()
    for number in range(rounds):
        before, day = set(data_files(OUT / "weekly")), days[-1] + timedelta(days=number + 1)
        _deliver(OUT / "landing" / str(day) / "0.parquet", rows[:1], days[500 + number])
        seconds.append(timed(_run(file, day)).seconds)
        rewritten.add(len({path.parent for path in before.symmetric_difference(data_files(OUT / "weekly"))}))
    yield {
        "partitions rewritten": ", ".join(map(str, sorted(rewritten))),
        "seconds": f"{median(seconds):.1f}",
        "all 1,000 days, seconds": f"{first_load.seconds:.0f}",
    }


def hours(rounds: int) -> Rows:
    """An hour of 1,000 rows, appended and summed by day, after a day and after a year of hours"""
    clear_output()
    timings, commands, rows = defaultdict(list), {}, SHAPES["zipf"](1_000, 0)
    for length in (24, 8_760):
        starts = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(length + max(rounds, 7))]
        for start in starts:
            _deliver(OUT / f"landing{length}" / f"{start:%Y-%m-%d/%H}.parquet", rows, start.date())
        totals = {"by": ["date", "dept"], "values": {"hits": "count(*)"}}
        tables = {
            f"logs{length}": {"input": "raw", "mode": "append", "layout": BY_DATE},
            f"totals{length}": {
                "input": f"logs{length}",
                "aggregate": totals,
                "mode": "replace_partitions",
                "layout": BY_DATE,
            },
        }
        source = {"path": OUT / f"landing{length}" / "{date:%Y-%m-%d/%H}.parquet", "format": "parquet"}
        file = pipeline_file({"raw": source}, tables, f"hours{length}", period="hour")
        timed(_run(file, starts[0], starts[length - 1]))
        commands[length] = [_run(file, start) for start in starts[length:]]
    for pair in zip(*commands.values(), strict=True):
        for length, command in zip(commands, pair, strict=True):
            timings[length].append(timed(command).seconds)
    for length, seconds in timings.items():
        ratio = median(own / short for own, short in zip(seconds, timings[24], strict=True))
        yield {"hours of history": f"{length:,}", "seconds": f"{median(seconds):.2f}", "÷ the first": f"{ratio:.2f}"}


def backfill(rounds: int) -> Rows:
    """365 days of 2,000 rows appended to an unpartitioned table, beside one Spark job over all the files"""
    landing, rows = OUT.with_name("year"), SHAPES["zipf"](2_000, 0)
    days = [FIRST_DAY + timedelta(days=offset) for offset in range(365)]
    for day in days:
        _deliver(landing / f"{day}.parquet", rows, day)
    file = pipeline_file(
        {"raw": {"path": landing / "{date}.parquet", "format": "parquet"}}, {"t": {"input": "raw", "mode": "append"}}
    )
    race = Race({"spark-submit": stock("all_days", landing, OUT / "t"), "layoutflow": _run(file, days[0], days[-1])})
    yield from race.run(rounds)
    summary = re.search(r"(\d+) commit\(s\) wrote .* rows, (.*)\.", race.timings["layoutflow"][-1].output)
    assert summary
    size = sum(path.stat().st_size for path in data_files(OUT / "t"))
    yield {"commits": summary[1], "published": summary[2], "the table": f"{size / MIB:.1f} MiB"}
