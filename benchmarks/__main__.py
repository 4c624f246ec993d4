"""python -m benchmarks [CASE ...] [--rounds N] prints each case's table as Markdown."""

import argparse
import os

from benchmarks import checks, cluster, costs, dags, layouts, merges, periods, relayout, s3_audit, writes
from benchmarks.harness import WORK, print_table
from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.submit.jvm import OFF_VARIABLE
from layoutflow.warm_up import warm_up

CASES = {
    case.__name__: case
    for case in (
        *(writes.partitioned, writes.gzip_csv, writes.other_shapes, writes.small_step, writes.transforms),
        *(dags.daily_dag, dags.parsing),
        *(writes.bucketed, writes.compaction, writes.scale, checks.checks),
        *(relayout.relayout, relayout.relayout_scale),
        *(layouts.file_sizes, layouts.bucketed_join, layouts.delta_layouts, merges.parallel_merges),
        *(cluster.cluster, cluster.cluster_traffic),
        *(periods.late_row, periods.hours, periods.backfill),
        *(costs.reading, costs.planning, costs.history, costs.audit, s3_audit.s3_audit),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")

    os.environ[OFF_VARIABLE] = "1"
    WORK.mkdir(parents=True, exist_ok=True)
    warm_up()
    warm_up(DELTA.packages)
    for name in arguments.cases or CASES:
        print(f"\n### {name}: {CASES[name].__doc__}")
        print_table(CASES[name](arguments.rounds))


if __name__ == "__main__":
    main()
