"""Makes random pipelines, each table with the DuckDB query that computes it from all deliveries at once."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("Europe/Berlin")
ROW = {"id": "int", "k": "string", "day": "date", "v": "int"}
RATE = {"code": "string", "rate": "int"}
# Each crosses an edge: the hour that comes twice, a new month, a new year.
STARTS = {
    "hour": [datetime(2026, 10, 24, 23, tzinfo=UTC) + timedelta(hours=count) for count in range(4)],
    "day": [date(2026, 1, 30) + timedelta(days=count) for count in range(4)],
    "week": [date(2025, 12, 22) + timedelta(weeks=count) for count in range(4)],
    "month": [date(2025, 11, 1), date(2025, 12, 1), date(2026, 1, 1), date(2026, 2, 1)],
}
FIELDS = {"hour": "%Y-%m-%dT%H%z", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
COARSER = {"hour": "%Y-%m-%d", "day": "%Y-%m", "week": "%G-W%V", "month": "%Y"}
WRONG_FIELDS = ["%Y-W%V", "yyyy-MM-dd", "%m-%d", "%Y%-m%-d", "%Y-%m-%d-%H%M"]


def local(start):
    return start.astimezone(ZONE) if isinstance(start, datetime) else start


@dataclass
class Made:
    """`batched` and `by_day` name what has the columns of ROW: with batches, and partitioned by day."""

    chance: Random
    period: str
    sources: dict = field(default_factory=dict)
    fields: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)
    queries: dict = field(default_factory=dict)
    batched: list = field(default_factory=list)
    by_day: list = field(default_factory=list)

    @property
    def settings(self):
        head = {"period": self.period, "timezone": ZONE.key, "params": {"left_out": "c"}}
        return head | {"sources": self.sources, "tables": self.tables}

    def source(self, name, columns, fields=None, **settings):
        if name not in self.sources:
            self.fields[name] = self.chance.choice(WRONG_FIELDS) if fields and self.chance.random() < 0.02 else fields
            folder = f"{{date:{self.fields[name]}}}" if fields else "all"
            settings |= {"lookback": self.chance.choice([0, 0, 1])} if fields else {}
            self.sources[name] = {"path": f"{name}/{folder}/*.csv", "format": "csv", "columns": columns, **settings}
        return name

    def rows_source(self, name, **settings):
        return self.source(name, ROW, FIELDS[self.period], **settings)

    def rates(self):
        return self.source("rates", RATE, self.chance.choice([FIELDS, COARSER])[self.period])

    def some_batched(self, other_than=None):
        names = [name for name in self.batched if name != other_than]
        if names and self.chance.random() < 0.7:
            return self.chance.choice(names)
        return self.rows_source("b" if other_than == "a" else self.chance.choice("ab") if other_than is None else "a")

    def add(self, query, **table):
        name = f"t{len(self.tables)}"
        self.tables[name] = table | ({"incremental": True} if "sql" in table else {})
        self.queries[name] = query
        if self.chance.random() < 0.06:
            self.tables[name]["format"] = "delta"
        return name

    def append(self, query, **table):
        is_by_day = not self.by_day or self.chance.random() < 0.5
        layout = {"partition_by": self.chance.choice([["day"], ["day", "k"]]) if is_by_day else []}
        self.batched.append(name := self.add(query, mode="append", layout=layout, **table))
        self.by_day += [name] if is_by_day else []

    def partitions(self, query, **table):
        self.by_day.append(self.add(query, mode="replace_partitions", layout={"partition_by": ["day"]}, **table))


def taken(made):
    read = made.some_batched()
    made.append(f"SELECT id, k, day, v, _batch FROM {read}", input=read)


def cleaned(made):
    read = made.some_batched()
    made.append(
        f"SELECT id, k, day, v + day(local_date) AS v, _batch FROM {read} JOIN periods USING (_batch) WHERE k <> 'c'",
        input=read,
        clean={"derive": {"v": "v + day(:date)"}, "where": "k <> :left_out"},
    )


def united(made):
    first = made.some_batched()
    second = made.rows_source("maybe", optional=True) if made.chance.random() < 0.3 else made.some_batched(first)
    names = made.chance.sample([first, second], 2)
    slices = made.chance.choice([["batch", "batch"]] * 6 + [[None, None]] * 3 + [["batch", "all"]])
    sql = " UNION ALL ".join(f"SELECT id, k, day, v{{0}} FROM {name}" for name in names)
    made.append(sql.format(", _batch"), input=dict(zip(names, slices, strict=True)), sql=sql.format(""))


def joined(made):
    read, how = made.some_batched(), made.chance.choice(["inner", "left"])
    right = made.rates() if made.chance.random() < 0.7 else made.source("dims", RATE)
    same = " AND l._batch = r._batch" if right == "rates" else ""
    columns = "id, k, day, v + coalesce(rate, 0) AS v"
    query = f"SELECT {columns}, l._batch FROM {read} l {how} JOIN {right} r ON k = code{same}"
    if made.chance.random() < 0.5:
        made.append(query, input=[read, right], sql=f"SELECT {columns} FROM {read} {how} JOIN {right} ON k = code")
    else:
        join = {"table": right, "keys": {"k": "code"}, "how": how, "prefix": "r_"}
        made.add(
            query.replace(columns, "id, k, day, v, rate AS r_rate"),
            input=read,
            mode="append",
            join=join,
            allow_empty=True,
        )


def merged(made):
    read = made.some_batched()
    query = (
        f"SELECT id, v, _batch FROM {read} QUALIFY row_number() OVER (PARTITION BY id ORDER BY v DESC, _batch DESC) = 1"
    )
    settings = {"mode": "merge", "format": "delta", "merge": {"keys": "id", "latest_by": "v"}}
    made.add(query, input=read, clean={"select": ["id", "v"]}, **settings)


def overwritten(made):
    read = made.chance.choice(made.by_day)
    sql = f"SELECT min(id) AS id, k, day, CAST(sum(v) AS int) AS v FROM {read} WHERE day = {{}} GROUP BY k, day"
    made.partitions(sql.format("day"), input=read, sql=sql.format(":date"))


def windowed(made):
    read, before, after = made.chance.choice(made.by_day), made.chance.randint(0, 2), made.chance.randint(0, 1)
    values = "CAST(count(*) AS int) AS id, k, {} AS day, CAST(sum(v) AS int) AS v"
    made.partitions(
        f"SELECT {values.format('d')} FROM (SELECT DISTINCT day AS d FROM {read}) "
        f"JOIN {read} ON day BETWEEN d - {before} AND d + {after} GROUP BY k, d",
        input={read: {"before": before, "after": after}},
        sql=f"SELECT {values.format(':date')} FROM {read} GROUP BY k",
    )


def united_partitions(made):
    if len(made.by_day) > 1:
        names = made.chance.sample(made.by_day, 2)
        slices = made.chance.choice([["partition", "partition"], [{"before": 0}, {"before": 0}], [None, None]])
        sql = " UNION ALL ".join(f"SELECT id, k, day, v FROM {name}" for name in names)
        made.partitions(sql, input=dict(zip(names, slices, strict=True)), sql=sql)


def joined_partitions(made):
    read = made.chance.choice(made.by_day)
    right = made.rates() if made.period == "day" else made.source("dims", RATE)
    same = " AND day = r._batch" if right == "rates" else ""
    columns = "id, k, day, v + coalesce(rate, 0) AS v"
    made.partitions(
        f"SELECT {columns} FROM {read} LEFT JOIN {right} r ON k = code{same}",
        input=[read, right],
        sql=f"SELECT {columns} FROM {read} LEFT JOIN {right} ON k = code",
    )


def rolled_up(made):
    read = made.chance.choice(made.by_day)
    made.add(
        f"SELECT date_trunc('month', day)::date AS month, count(*) AS n, sum(v) AS total FROM {read} GROUP BY 1",
        input=read,
        clean={"derive": {"month": "trunc(day, 'month')"}},
        aggregate={"by": ["month"], "values": {"n": "count(*)", "total": "sum(v)"}},
        mode="replace_partitions",
        layout={"partition_by": ["month"]},
    )


def replaced(made):
    read = made.chance.choice(made.by_day)
    aggregate = {"by": ["k"], "values": {"total": "sum(v)"}}
    made.add(f"SELECT k, sum(v) AS total FROM {read} GROUP BY k", input=read, aggregate=aggregate)


def latest(made):
    read = made.rows_source(made.chance.choice("ab"))
    query = f"SELECT id, k, day, v FROM {read} WHERE _batch = (SELECT max(_batch) FROM periods)"
    made.add(query, input=read, mode="replace", allow_empty=True)


FIRST = {taken: 4, cleaned: 1, united: 2}
LATER = {taken: 2, cleaned: 2, united: 5, joined: 6, overwritten: 2, windowed: 5, united_partitions: 3}
LATER |= {joined_partitions: 3, rolled_up: 3, replaced: 1, latest: 1, merged: 1}


def make_pipeline(chance):
    """Returns the pipeline, and the names of the kinds of table in it."""
    made = Made(chance, chance.choice(["hour", "day", "day", "week", "month"]))
    kinds = chance.choices(list(FIRST), FIRST.values())
    kinds += chance.choices(list(LATER), LATER.values(), k=chance.randint(2, 3))
    for kind in kinds:
        kind(made)
    return made, [kind.__name__ for kind in kinds]
