"""Many daily runs: the layout stays on plan, and a run's work stays the same."""

import random
from collections import Counter
from datetime import date, timedelta

from tests.safety.interference import Interference, interfering
from tests.safety.pipelines import declare_chain, take_in

FIRST_DAY = date(2026, 1, 1)
TARGET_BYTES = 64 * 1024


def test_sixty_days_with_late_rows_keep_every_partition_on_plan(project):
    project.declare(f"""
        sources: {{raw: {{path: "in/{{date}}.parquet", format: parquet}}}}
        tables:
          events: {{input: raw, mode: append, layout: {{partition_by: [day], target_file_size: {TARGET_BYTES}}}}}
    """)
    chance, delivered = random.Random(0), Counter()
    for number in range(60):
        today, count = FIRST_DAY + timedelta(days=number), chance.choice([100, 700, 2000])
        late = [today - timedelta(days=chance.randint(1, 5)) for _ in range(count // 50)]
        days = [today] * (count - len(late)) + late
        project.deliver(f"in/{today}.parquet", {"day": days, "payload": [chance.randbytes(150) for _ in days]})
        project.run(str(today))
        delivered.update(days)
    assert Counter(day for (day,) in project.rows("events", "day")) == delivered
    partitions = [
        [file.stat().st_size for file in folder.iterdir()] for folder in (project.warehouse / "events").iterdir()
    ]
    assert max(map(len, partitions)) >= 4
    for sizes in partitions:
        assert max(sizes) <= 2 * TARGET_BYTES
        assert sum(size < TARGET_BYTES / 2 for size in sizes) <= 1


def test_a_daily_run_makes_as_many_storage_operations_after_forty_days_as_after_five(project):
    declare_chain(project, source="lookback: 2", taken="layout: {partition_by: [part]}")
    work = []
    for number in range(41):
        today = FIRST_DAY + timedelta(days=number)
        with interfering(project.warehouse, Interference()) as seen:
            reports = take_in(project, str(today), [(1, today), (2, today - timedelta(days=1))])
        # The audit's one listing of a table descends into every partition.
        operations = Counter(name for name, path in seen.operations if name != "walk" or "/part=" not in path)
        files_read = {path for name, path in seen.operations if name == "open"}
        work.append((operations, len(files_read), [report.rows for report in reports.values()]))
    assert work[40] == work[5]
