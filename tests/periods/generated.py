"""Random pipelines with random histories. Each is refused at validation, or ends as DuckDB's one computation."""

import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import count
from random import Random

import duckdb
import pyarrow as pa
import yaml

from layoutflow.errors import LayoutflowError, PipelineError
from layoutflow.model.periods import label
from tests.periods.pipeline_maker import RATE, STARTS, local, make_pipeline
from tests.project import Project

TYPES = {"int": pa.int32(), "string": pa.string(), "date": pa.date32()}


class History:
    def __init__(self, project, made):
        self.project, self.made, self.chance = project, made, made.chance
        self.starts = STARTS[made.period]
        self.files = defaultdict(dict)
        """For each delivery's folder, the rows of each file."""
        self.owed = set(self.starts)
        self.has_corrections = False
        self.log, self._ids = [], count()

    def folder(self, name, start):
        fields = self.made.fields[name]
        return f"{name}/{local(start).strftime(fields) if fields else 'all'}"

    def deliver(self, name, start):
        """A first file, a late one, or a correction."""
        folder, columns = self.folder(name, start), self.made.sources[name]["columns"]
        if columns == RATE:
            codes = self.chance.sample("abc", self.chance.randint(0, 3))
            file, rows = "0.csv", [(code, self.chance.randint(1, 9) * 100) for code in codes]
        else:
            file, rows = f"{self.chance.randint(0, 1)}.csv", [self._row() for _ in range(self.chance.randint(0, 3))]
        self.has_corrections |= file in self.files[folder]
        self.files[folder][file] = rows
        self.project.deliver(f"{folder}/{file}", rows, ",".join(columns))
        self.owed |= {other for other in self.starts if self.folder(name, other) == folder}
        self.log.append(f"deliver {folder}/{file} {rows}")

    def _row(self):
        day = date(2026, 1, 30) + timedelta(days=self.chance.randint(0, 3))
        return self.chance.randint(1, 5), self.chance.choice("abc"), day, next(self._ids)

    def lacking(self, start):
        return [
            name
            for name, source in self.made.sources.items()
            if not (self.files[self.folder(name, start)] or source.get("optional"))
        ]

    def run(self, starts, **options):
        self.log.append(f"run {label(starts[0])} to {label(starts[-1])} {options}")
        try:
            self.project.run(starts[0].isoformat(), through=starts[-1].isoformat(), **options)
        except LayoutflowError as error:
            is_explained = any(map(self.lacking, self.starts)) and error.code in ("missing_input", "periods_failed")
            if not is_explained:
                raise
            self.log.append(f"  failed: {error}")
        else:
            self.owed -= {start for start in starts if not self.lacking(start)}

    def play(self):
        chance = self.chance
        for _ in range(chance.randint(2, 4)):
            first = chance.randrange(len(self.starts))
            starts = self.starts[first : first + chance.choice([1, 1, 1, 2, 4])]
            for start in starts:
                for name in self.made.sources:
                    if chance.random() < (0.85 if name in self.lacking(start) else 0.3):
                        self.deliver(name, start)
            if chance.random() < 0.4:
                self.deliver(chance.choice(list(self.made.sources)), chance.choice(self.starts))
            self.run(starts, rebuild=chance.random() < 0.15, keep_going=chance.random() < 0.3)

    def settle(self):
        """Delivers what is required, and makes only the runs that are owed: more could hide a mistake."""
        for start in self.starts:
            for name in self.lacking(start):
                self.deliver(name, start)
        if "maybe" in self.made.sources and not any(self.files[self.folder("maybe", at)] for at in self.starts):
            self.deliver("maybe", self.starts[0])
        while self.owed:
            at = self.starts.index(self.chance.choice(sorted(self.owed)))
            last = next((end for end in range(at, len(self.starts)) if self.starts[end] not in self.owed), None)
            self.run(self.starts[at:last])
        if self.has_corrections and any(table.get("mode") == "merge" for table in self.made.tables.values()):
            self.run(self.starts[:1], rebuild=True)  # A merge takes no row back.

    def assert_equal_to_one_computation(self):
        connection = duckdb.connect(config={"threads": 1})
        connection.execute("SET TimeZone = 'UTC'")
        local_dates = [local(start).date() if isinstance(start, datetime) else start for start in self.starts]
        connection.register("periods", pa.table({"_batch": self.starts, "local_date": local_dates}))
        for name, source in self.made.sources.items():
            starts = self.starts if self.made.fields[name] else self.starts[:1]
            rows = [(*row, at) for at in starts for rows in self.files[self.folder(name, at)].values() for row in rows]
            kinds = {column: TYPES[kind] for column, kind in source["columns"].items()}
            schema = pa.schema(kinds | {"_batch": pa.scalar(starts[0]).type})
            connection.register(
                name, pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
            )
        for name, query in self.made.queries.items():
            connection.execute(f"CREATE TABLE {name} AS {query}")
            columns = ", ".join(
                "epoch(_batch)" if column == "_batch" else column for column in connection.table(name).columns
            )
            expected = connection.execute(f"SELECT {columns} FROM {name}").fetchall()
            stored = self.project.rows(name, columns)
            assert Counter(stored) == Counter(expected), f"{name} has {stored}, not {sorted(expected, key=str)}"


def check_pipeline(engine, seed):
    """Returns what the pipeline had in it, as counts."""
    made, kinds = make_pipeline(Random(seed))
    text = yaml.safe_dump(made.settings, sort_keys=False, default_flow_style=None, width=200).replace(": null", ": ")
    with tempfile.TemporaryDirectory() as folder:
        history = None
        with suppress(PipelineError):
            history = History(Project(folder, engine).declare(text), made)
        if history is None:
            return Counter(refused=1)
        try:
            history.play()
            history.settle()
            history.assert_equal_to_one_computation()
        except Exception as error:
            error.add_note("\n".join([f"seed {seed}", text, *history.log]))
            raise
    runs = sum(line.startswith("run") for line in history.log)
    return Counter(["equal", made.period, *kinds]) + Counter(runs=runs)
