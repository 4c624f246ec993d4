from datetime import timedelta

import pytest

from layoutflow.errors import PipelineError
from layoutflow.model.pipeline_file import load_pipeline

HEAD = """\
name: shop
warehouse: warehouse
sources:
  raw: {path: raw.csv, format: csv}
  daily: {path: "in/{date}.csv", format: csv}
"""
TABLES = """\
tables:
  log: {input: daily, mode: append, layout: {partition_by: [day]}}
  whole: {input: raw}
"""
VALID = HEAD + TABLES
BY_DAY = "input: log, mode: replace_partitions, layout: {partition_by: day}"
MERGE = "input: daily, format: delta, mode: merge"


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "shop.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_pipeline(file)

    return load


@pytest.fixture
def refusal(load, tmp_path):
    def refusal(content):
        with pytest.raises(PipelineError) as caught:
            load(content)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return refusal


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + VALID, VALID.replace("\n", "\r\n"), VALID.encode("utf-16"), "---\n" + VALID + "description:\n"],
    ids=["bom", "crlf", "utf-16", "marker and empty key"],
)
def test_editors_habits_change_nothing(load, content):
    assert load(content) == load(VALID)


def test_values_stay_as_written(load):
    source = "  s: {path: 010, format: csv, null_values: [NO, on, null, 1.10, ~], columns: {no: INTEGER}}\n"
    loaded = load(HEAD + source + TABLES).sources["s"]
    assert (loaded.path, loaded.columns) == ("010", {"no": "int"})
    assert loaded.null_values == ("NO", "on", "null", "1.10", "~")


@pytest.mark.parametrize("size", ["256mb", "256MiB", "256 M", "0.25GB", "268435456"])
def test_sizes_are_binary_however_spelled(load, size):
    pipeline = load(VALID + f"  t: {{input: raw, layout: {{target_file_size: {size}}}}}")
    assert pipeline.tables["t"].layout.target_file_size == 256 << 20


def test_short_forms_and_anchors(load):
    pipeline = load(
        VALID + "  a: &a {input: b, max_rejected: 1%}\n  b: {<<: *a, input: whole}\nairflow: {timeout: 90m}"
    )
    assert (pipeline.tables["b"].reads, pipeline.tables["b"].max_rejected) == (("whole",), 0.01)
    assert pipeline.steps[-2:] == ["b", "a"]
    assert pipeline.airflow.timeout == timedelta(minutes=90)


def test_paths_start_at_the_file_and_take_variables(load, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_STAGE", "test")
    pipeline = load(VALID.replace("warehouse: warehouse", "warehouse: ${SHOP_STAGE}/${SHOP_UNSET:-tables}"))
    assert pipeline.path_of("log") == f"{tmp_path}/test/tables/log"


def test_all_errors_come_at_once_with_line_key_and_nearest_name(refusal):
    tables = "  a: {input: raw, layout: {partiton_by: x}}\n  b: {input: wohle}\n  c: {input: a, mode: apend}\n"
    assert refusal(VALID + tables + "  whole: {input: raw}\n").splitlines() == [
        "shop.yaml:9: tables.a.layout.partiton_by: Unknown key. Did you mean 'partition_by'?",
        "shop.yaml:10: tables.b.input: 'wohle' is no source or table. Did you mean 'whole'?",
        "shop.yaml:11: tables.c.mode: 'apend' is not allowed. Did you mean 'append'?",
        "shop.yaml:12: tables.whole: This key is also on line 8. Keep one.",
    ]


def test_errors_of_the_whole_pipeline_do_not_wait_for_others(refusal):
    message = refusal(VALID.replace("raw.csv", '"${SHOP_UNSET}"') + "schedule: daily\ndescripton: x\n")
    assert all(part in message for part in ("SHOP_UNSET", "needs its first day", "Did you mean 'description'"))


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
FILE_REFUSALS = {
    "empty": ("", "is a YAML mapping"),
    "tabs": (VALID.replace("  ", "\t"), "shop.yaml:4: not valid YAML"),
    "tab advice": (VALID.replace("  ", "\t"), "not tabs"),
    "no-break space": (VALID.replace("name: ", "name:\u00a0"), "no-break space"),
    "latin-1": ((VALID + "description: é").encode("latin1"), "Save the file as UTF-8"),
    "two documents": (VALID + "---\n" + VALID, "not valid YAML"),
    "alias bomb": (ALIAS_BOMB, "aliases expanded"),
    "alias loop": ("a: &a [*a]", "aliases expanded"),
    "deep nesting": ("a: " + "[" * 100 + "]" * 100, "30 levels"),
    "huge": ("#" * (5 << 20), "at most 4 MiB"),
    "no name": (VALID.replace("name: shop\n", ""), "name: This key is required"),
    "no tables": (HEAD, "nothing to do"),
    "list of tables": (HEAD + "tables: [a]", "Expected keys and values"),
    "folder": (VALID + "folder: elsewhere", "folder: Unknown key"),
    "date": (VALID + "start_date: 01/02/2026", "Write it like 2026-01-31"),
    "zone": (VALID + "timezone: Mars/Base", "not a time zone"),
    "duration": (VALID + "airflow: {timeout: 5}", "not a duration"),
    "after": (VALID + "after: raw", "not a source with format: table"),
    "two triggers": (VALID + "after: raw\nschedule: daily", "Keep one of the two"),
    "password": (VALID.replace("raw.csv", '"s3://key:word@bucket/x"'), "holds a password"),
    "compaction's name": (VALID + "compact: {log: {path: x}}", "A table has this name"),
    "compaction's key": (VALID + "compact: {c: {path: x, sortby: y}}", "Did you mean 'sort_by'"),
    "source's name": (VALID + "  raw: {input: whole}", "A table has this name"),
    "case twins": (VALID + "  Whole: {input: raw}", "only in case"),
    "rejects' name": (VALID + "  whole_rejects: {input: raw}", "rejected rows"),
    "bad name": (VALID + "  my-table: {input: raw}", "tables.my-table: 'my-table' is not valid"),
    "cycle": (VALID + "  a: {input: b}\n  b: {input: a}", "cycle: a -> b -> a"),
}


@pytest.mark.parametrize(("content", "message"), FILE_REFUSALS.values(), ids=FILE_REFUSALS)
def test_a_wrong_file_is_refused(refusal, content, message):
    assert message in refusal(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(PipelineError, match=r"none\.yaml: No such file"):
        load_pipeline(tmp_path / "none.yaml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('path: "{day}", format: csv', "not a placeholder"),
        ('path: "{date}", format: delta', "is one table"),
        ("path: x, format: table, columns: {a: int}", "its own types"),
        ("path: x, format: csv, lookback: 2", "lookback needs {date}"),
        ("path: x, format: csv, columns: {a: bigin}", "Did you mean 'bigint'"),
        ("path: x, format: csv, columns: {a: decimal(10,2)}", "not a whole type"),
        ("path: x, format: csv, columns: {a: int, A: int}", "only in case"),
        ("path: x, format: csv, columns: {a: array<int>}", "no nested values"),
        ("path: x, format: csv, columns: {note: int}, optional_columns: notes", "Did you mean 'note'"),
        ('path: x, format: csv, delimiter: "||"', "one ASCII character"),
        ("path: x, format: csv, encoding: ansi-ish", "not an encoding"),
        ("path: x, format: csv, encoding: base64", "not an encoding"),
        ("path: x, format: csv, date_format: dd/mm/yyyy", "not a whole format"),
        ('path: x, format: csv, timestamp_format: "%Y-%m-%d %I:%M"', "not a whole format"),
        ("path: x, format: csv, timestamp_format: epoch", "epoch_seconds"),
        ('path: x, format: text, pattern: "(?=a)"', "RE2"),
        ("path: x, format: csv, quote: double", "one punctuation mark"),
        ("path: x, format: csv, escape: ';'", "differ from the delimiter"),
        ("path: x, format: csv, extra_fields: ignore", "header: false"),
        ("path: x, format: csv, columns: {day: date}, date_format: {dya: yyyy-MM-dd}", "Did you mean 'day'"),
        ("path: x, format: csv, columns: {day: date}, date_format: {day: dd}", "not a whole format"),
        ("path: x, format: json, columns: {p: 'struct<a:int,A:int>'}", "'a' and 'A'"),
        ("path: x, format: json, delimiter: tab", "delimiter is for format: csv"),
    ],
)
def test_a_wrong_source_is_refused(refusal, source, message):
    found = refusal(f"{HEAD}  s: {{{source}}}\n{TABLES}")
    assert found.startswith("shop.yaml:6: sources.s.")
    assert message in found


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("input: raw, join: {table: nowhere, keys: k}", "join: 'nowhere' is no source or table"),
        ("input: raw, audit: {warn: smal_files}", "Did you mean 'small_files'"),
        ("input: raw, clean: {derive: {n: 'EXPLODE_OUTER (tags)'}}", "derive.n: EXPLODE_OUTER makes several rows"),
        ("input: raw, into: whole", "Only merges with disjoint scopes"),
        ("input: raw, sql: select 1, clean: {where: a}", "stands alone"),
        ("input: [raw, whole]", "several inputs"),
        ("input: raw, python: module.function", "module:function"),
        ("input: raw, join: {table: whole, keys: k, how: full, strategy: broadcast}", "cannot broadcast"),
        (MERGE, "go together"),
        ("input: daily, mode: merge, merge: {keys: k}", "needs format: delta"),
        ("input: raw, layout: {cluster_by: a}", "needs format: delta"),
        ("input: raw, format: delta, layout: {bucket_by: k, buckets: 2}", "Delta has no buckets"),
        ("input: raw, format: delta, vacuum: 1d", "7d or more"),
        (MERGE + ", merge: {keys: k, scope: {region: NA}}", "must be in partition_by"),
        (MERGE + ", merge: {keys: k}, layout: {max_rows_per_file: 5}", "places its rows itself"),
        ("input: log, mode: append, sql: select 1", "incremental: true"),
        ("input: log, mode: append, join: {table: whole, keys: k, how: right}", "whole left side"),
        ("input: log, mode: append, aggregate: {values: {n: count(*)}}", "Late rows"),
        ("input: log, mode: append, clean: {dedupe: k}", "within: batch"),
        ("input: log, mode: append, layout: {bucket_by: k, buckets: 2}", "a file to each bucket"),
        ("input: log, mode: replace_partitions", "needs partition_by"),
        (BY_DAY + ", aggregate: {by: k, values: {n: count(*)}}", "span partitions. Add day"),
        (BY_DAY + ", clean: {dedupe: k}", "Add day to keys"),
        (BY_DAY + ", clean: {derive: {day: x}}", "made from those alone"),
        (BY_DAY.replace("day", "month"), "partition columns of log (day)"),
        (BY_DAY.replace("log", "daily"), "with append first"),
        ("input: daily", "Say mode: append"),
        ("input: raw, mode: append", "append needs a source with {date}"),
        ("input: whole, mode: append", "or an append table"),
        ("input: raw, layout: {bucket_by: k}", "go together"),
        ("input: raw, layout: {partition_by: k, sort_by: k}", "Take it out of sort_by"),
        ("input: raw, layout: {partition_by: _k}", "Readers skip"),
        ("input: raw, layout: {sort_by: [k, k]}", "listed twice"),
        ("input: raw, layout: {target_file_size: 256}", "Give a unit"),
        ("input: raw, layout: {bucket_by: k, buckets: 2, max_rows_per_file: 5}", "exclude each other"),
        ("input: raw, layout: {distribute: {method: hash, tasks: 2}}", "need columns"),
        ("input: raw, layout: {distribute: {method: coalesce, tasks: 2, spread: k}}", "needs method: range"),
    ],
)
def test_a_table_that_would_be_wrong_is_refused(refusal, table, message):
    assert message in refusal(f"{VALID}  t: {{{table}}}")


def test_the_safe_forms_are_taken(load):
    scoped = MERGE + ", into: orders, layout: {partition_by: r}, merge: {keys: k, scope: {r: %s}}"
    tables = {
        "deduped": "input: log, mode: append, clean: {dedupe: {keys: k, within: batch}}",
        "counted": BY_DAY + ", aggregate: {by: day, values: {n: count(*)}}",
        "custom": "input: log, mode: append, sql: select 1, incremental: true",
        "north": scoped % "NO",
        "south": scoped % "ZA",
        "report": "input: orders",
    }
    pipeline = load(VALID + "".join(f"  {name}: {{{table}}}\n" for name, table in tables.items()))
    assert pipeline.upstream_of("report") == ["north", "south"]
