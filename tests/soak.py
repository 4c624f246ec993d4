"""The long forms of the safety tests: python -m tests.soak"""

import argparse
import os
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from unittest.mock import patch

from layoutflow_spark.engine import Engine
from tests.lifecycle.histories import check_lives
from tests.periods.generated import check_pipeline
from tests.project import Project
from tests.safety import compaction_checks, conversion_checks, delta_checks, rename_checks
from tests.safety.commit_checks import COMMITS, RIVALS, check_faults, check_races
from tests.safety.interference import FAULTS
from tests.safety.kills import check_kills
from tests.safety.model import check_histories
from tests.spark_session import start_spark


def strike_commits():
    for check, troubles in ((check_faults, FAULTS), (check_races, RIVALS)):
        total = 0
        for kind, trouble in product(COMMITS, troubles):
            with tempfile.TemporaryDirectory() as folder:
                total += check(Project(folder), Path(folder, "warehouse"), kind, trouble)
        print(f"{', '.join(troubles)}: {total:,} cases")


def strike_moves():
    total = 0
    for table_format, trouble in product(("parquet", "delta"), rename_checks.TROUBLES):
        with tempfile.TemporaryDirectory() as folder:
            every = 7 if trouble == "both" else 1  # Those are pairs of operations, and thousands.
            total += rename_checks.check(Project(folder), Path(folder, "warehouse"), table_format, trouble, every)
    print(f"a table's move to a new name: {total:,} cases")


def strike_compactions():
    owners = compaction_checks.OWNERS
    sweeps = {
        "faults": (compaction_checks.check_faults, product(FAULTS, (None, "copy", *owners))),
        "rivals": (compaction_checks.check_races, product((*owners, "compaction"))),
        "rivals of a recovery": (compaction_checks.check_races_with_recovery, product(owners)),
    }
    for name, (check, cases) in sweeps.items():
        total = 0
        for case in cases:
            with tempfile.TemporaryDirectory() as folder:
                total += check(Project(folder), Path(folder, "warehouse"), *case)
        print(f"compaction of another job's table, {name}: {total:,} cases")


def strike_delta(every_with_spark):
    """A case that needs Spark takes seconds, so there only some operations are struck."""
    totals = Counter()
    with tempfile.TemporaryDirectory() as catalog, start_spark(catalog):
        for mode, kind, trouble in delta_checks.CASES:
            has_spark = delta_checks.needs_spark(mode, kind, trouble)
            with tempfile.TemporaryDirectory() as folder:
                project = Project(folder, Engine("local[2]") if has_spark else None)
                count = delta_checks.check(project, mode, kind, trouble, every_with_spark if has_spark else 1)
            totals[f"Delta {'faults' if trouble in FAULTS else 'rivals'}{', with Spark' * has_spark}"] += count
    for name, total in totals.items():
        print(f"{name}: {total:,} cases")


def strike_conversions():
    totals = Counter()
    for source, kind, trouble in conversion_checks.CASES:
        with tempfile.TemporaryDirectory() as folder:
            totals[kind] += conversion_checks.check(Project(folder), source, kind, trouble)
    for kind, total in totals.items():
        print(f"conversions, {kind}: {total:,} cases")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--compactions", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--delta", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--conversions", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--every", type=int, default=100, help="strike every Nth operation of a Delta case with Spark")
    parser.add_argument("--histories", type=int, default=3000)
    parser.add_argument("--lives", type=int, default=500)
    parser.add_argument("--pipelines", type=int, default=300)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with patch.object(os, "fsync", lambda descriptor: None):
        if options.commits:
            strike_commits()
            strike_moves()
        if options.compactions:
            strike_compactions()
        if options.delta:
            strike_delta(options.every)
        if options.conversions:
            strike_conversions()
        if options.histories:
            print(dict(check_histories(options.histories, random_seed=options.seed)))
        if options.lives:
            print(dict(check_lives(options.lives, random_seed=options.seed)))
            with tempfile.TemporaryDirectory() as catalog, start_spark(catalog):
                more = ("adopt", "delete", "convert")
                print(dict(check_lives(options.lives // 10, Engine("local[2]"), more, options.seed)))
        if options.pipelines:
            with tempfile.TemporaryDirectory() as catalog, start_spark(catalog):
                seeds = range(options.seed * 10_000, options.seed * 10_000 + options.pipelines)
                print(dict(sum((check_pipeline(Engine("local[2]"), seed) for seed in seeds), Counter())))
    if options.kills:
        with tempfile.TemporaryDirectory() as folder:
            print(dict(check_kills(folder, options.kills, options.seed, print)))
    print("No row was lost or doubled.")


if __name__ == "__main__":
    main()
