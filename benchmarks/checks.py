"""What checks add to a write."""

from benchmarks import data
from benchmarks.harness import OURS, Race, ours
from benchmarks.writes import CLEAN, KEYS, TARGET, Rows, parquet

WITHOUT_RULE = {
    "not_null": ["event_id", "user_id"],
    "unique": ["event_id"],
    "accepted": {"status": [200, 304, 404]},
    "min_rows": 1000,
    "max_row_change": "50%",
}
# Each rule compares two columns, so that no bounds can settle it. Tasks cannot screen rows by the second.
ALL = WITHOUT_RULE | {"rules": {"plausible": "bytes > 0 AND bytes + status > 200"}}
IN_SPARK = WITHOUT_RULE | {"rules": {"plausible": "bytes > 0 AND greatest(bytes, status) >= 200"}}


def checks(rounds: int) -> Rows:
    """A partitioned write without checks, with all but a rule, and with all"""
    layout = {"layout": {"partition_by": KEYS, "target_file_size": TARGET}}
    for millions, step, table in ((12, "none", layout), (12, "clean", layout | CLEAN), (120, "none", layout)):
        source = parquet(data.logs(millions))
        contenders = {
            OURS: ours(source, table),
            "checks without a rule": ours(source, table | {"checks": WITHOUT_RULE}, "some_checks"),
            "all checks": ours(source, table | {"checks": ALL}, "all_checks"),
            "all, with a rule that needs Spark SQL": ours(source, table | {"checks": IN_SPARK}, "spark_checks"),
        }
        yield from ({"million rows": millions, "transform": step} | row for row in Race(contenders).run(rounds))
