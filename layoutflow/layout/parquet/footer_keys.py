"""Joins the footer keys of several files, so that each reader sees the new file as it saw the old ones."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from layoutflow.layout.parquet import calendar
from layoutflow.layout.parquet.arrow_view import arrow_view, encode_arrow_view, joined_arrow_view
from layoutflow.layout.parquet.footer import ARROW_SCHEMA_KEY, FooterHead
from layoutflow.layout.parquet.schema import Node
from layoutflow.layout.parquet.schema_union import CannotJoinError

_SPARK_CALENDAR_KEYS = (
    calendar.SPARK_VERSION_KEY,
    calendar.LEGACY_DATES_KEY,
    calendar.LEGACY_INT96_KEY,
    calendar.TIME_ZONE_KEY,
)
_HIVE_CALENDAR_KEYS = (b"writer.time.zone", b"writer.date.proleptic", b"writer.zone.conversion.legacy")
_WHOLE_SCHEMA_KEYS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")
_SPARK_TYPES_THAT_PARQUET_STATES = {
    *("boolean", "byte", "short", "integer", "long", "float", "double", "decimal"),
    *("string", "binary", "date", "timestamp", "timestamp_ntz"),
}


class FileFooter(NamedTuple):
    file: str
    head: FooterHead
    keys: Mapping[bytes, bytes]
    created_by: str


def joined_keys(footers: Sequence[FileFooter], head: FooterHead) -> dict[bytes, bytes]:
    """`head` has the united schema. A key that is not known here is kept if all files agree on it."""
    keys = {
        key: value for key, value in footers[0].keys.items() if all(other.keys.get(key) == value for other in footers)
    }
    keys |= _calendar_keys(footers, head.schema)
    for footer in footers:
        if footer.head.schema == head.schema:
            keys |= {key: footer.keys[key] for key in _WHOLE_SCHEMA_KEYS if key in footer.keys}
    for key, join in _JSON_KEYS.items():
        if any(key in footer.keys for footer in footers):
            try:
                found = [(footer, json.loads(footer.keys[key])) for footer in footers if key in footer.keys]
                joined = join(found, [footer for footer in footers if key not in footer.keys], head.schema)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise CannotJoinError(f"the footer key {key.decode()} is damaged ({error!r})") from None
            if joined is not None and (key not in keys or joined != found[0][1]):
                keys[key] = json.dumps(joined, separators=(",", ":")).encode()
    if any(ARROW_SCHEMA_KEY in footer.keys for footer in footers):
        views = [(footer.file, arrow_view(footer.head, footer.keys)) for footer in footers]
        view = joined_arrow_view(views, head)
        noted = {key: keys[key] for _, old in views for key in old.metadata or () if key in keys}
        if ARROW_SCHEMA_KEY not in keys or not view.with_metadata(noted).equals(views[0][1], check_metadata=True):
            keys[ARROW_SCHEMA_KEY] = encode_arrow_view(view.with_metadata(noted))
    return keys


def joined_writer(footers: Sequence[FileFooter]) -> str | None:
    """The `created_by` to keep, if any: Hive and Spark shift INT96 times or not, by whether parquet-mr wrote them."""
    with_int96 = [(footer, column) for footer in footers for column in _columns(footer.head.schema, "INT96")[:1]]
    for footer, column in with_int96:
        first = with_int96[0][0]
        if footer.created_by.startswith("parquet-mr") != first.created_by.startswith("parquet-mr"):
            raise CannotJoinError(
                f"{column!r} is INT96, which Hive reads in one time zone in {first.file} and in another in "
                f"{footer.file}, since only one was written by parquet-mr"
            )
    return with_int96[0][0].created_by if with_int96 else None


def _columns(schema: Node, *types: str) -> list[str]:
    return [".".join(path) for path, leaf in schema.leaves() if leaf.physical_type in types or leaf.annotation in types]


def _calendar_keys(footers: Sequence[FileFooter], schema: Node) -> dict[bytes, bytes]:
    has_int96 = bool(_columns(schema, "INT96"))
    dated = [footer for footer in footers if _columns(footer.head.schema, "INT96", "DATE", "TIMESTAMP")]
    calendars = {
        (calendar.calendar_of(footer.keys, has_int96), *map(footer.keys.get, _HIVE_CALENDAR_KEYS)): footer.file
        for footer in dated
    }
    if len(calendars) > 1:
        column = _columns(schema, "INT96", "DATE", "TIMESTAMP")[0]
        files = " and ".join(list(calendars.values())[:2])
        raise CannotJoinError(f"{files} use different calendars or time zones for {column!r}")
    speaker = max(dated or footers, key=lambda footer: calendar.SPARK_VERSION_KEY in footer.keys)
    return {key: speaker.keys[key] for key in _SPARK_CALENDAR_KEYS + _HIVE_CALENDAR_KEYS if key in speaker.keys}


Values = Sequence[tuple[FileFooter, Any]]


def _joined_spark_schema(found: Values, without: Sequence[FileFooter], schema: Node) -> Any:
    """Spark takes its columns from this key where there is one, so a key that lacked a column would hide it."""
    joined = _joined_spark_type([value for _, value in found], schema, "")
    described = {path for footer, _ in found for path, _ in footer.head.schema.leaves()}
    if all(path in described for footer in without for path, _ in footer.head.schema.leaves()):
        return joined
    for field in joined["fields"]:
        if not _is_stated_by_parquet(field):
            raise CannotJoinError(
                f"only Spark's footer key describes {field['name']!r}, and {without[0].file} has columns that it lacks"
            )
    return None


def _joined_spark_type(types: Sequence[Any], node: Node | None, path: str) -> Any:
    first = types[0]
    if all(other == first for other in types) and path:
        return first
    if not all(isinstance(other, dict) and other["type"] == first["type"] != "udt" for other in types):
        other = next(other for other in types if other != first)
        raise CannotJoinError(f"{path!r} is {first!s:.80} to Spark in one file and {other!s:.80} in another")
    if first["type"] != "struct":
        return first | {
            key: any(other[key] for other in types)
            if isinstance(value, bool)
            else _joined_spark_type([other[key] for other in types], None, path)
            for key, value in first.items()
        }
    fields: dict[str, list[Any]] = {}
    for other in sorted(types, key=lambda other: -len(other["fields"])):
        for field in other["fields"]:
            fields.setdefault(field["name"], []).append(field)
    optional = {child.name for child in node.children if child.repetition} if node else set()
    joined = [
        same[0]
        | {
            "type": _joined_spark_type([field["type"] for field in same], None, f"{path}.{name}".lstrip(".")),
            "nullable": name in optional or len(same) < len(types) or any(field["nullable"] for field in same),
            "metadata": {key: value for field in same[::-1] for key, value in field.get("metadata", {}).items()},
        }
        for name, same in fields.items()
    ]
    return first | {"fields": joined}


def _is_stated_by_parquet(part: Any) -> bool:
    """Whether Spark would find this field or type without its footer key."""
    if isinstance(part, str):
        return part.partition("(")[0] in _SPARK_TYPES_THAT_PARQUET_STATES
    if "name" in part:
        return not part.get("metadata") and _is_stated_by_parquet(part["type"])
    inner = [*part.get("fields", ()), *(part[key] for key in ("elementType", "keyType", "valueType") if key in part)]
    return bool(inner) and all(map(_is_stated_by_parquet, inner))


def _joined_pandas(found: Values, without: Sequence[FileFooter], schema: Node) -> Any:
    columns: dict[str, Any] = {}
    indexes: dict[str, Any] = {}
    for footer, value in found:
        for index in value["index_columns"]:
            if isinstance(index, str):
                indexes[index] = None
            elif index["name"] is not None:
                raise CannotJoinError(f"the pandas index {index['name']!r} is stored only in {footer.file}'s footer")
        for column in value["columns"]:
            name = column.get("field_name", column["name"])
            columns[name] = max(columns.get(name, column), column, key=_pandas_rank)
    # An unnamed range only numbers one file's rows, so it is left out.
    return found[0][1] | {"index_columns": list(indexes), "columns": list(columns.values())}


def _pandas_rank(column: Any) -> tuple[bool, bool]:
    """Of two dtypes for one stored type, the nullable one (Int64 against int64) loses no digits."""
    dtype = column["numpy_type"]
    return column["pandas_type"] != "empty", dtype[0].isupper() or dtype == "boolean" or "[pyarrow]" in dtype


def _joined_geo(found: Values, without: Sequence[FileFooter], schema: Node) -> Any:
    first_footer, first = found[0]
    columns = {}
    for name in dict.fromkeys(name for _, value in found for name in value["columns"]):
        plain = [*without, *(footer for footer, value in found if name not in value["columns"])]
        for footer in plain:
            if any(child.name == name for child in footer.head.schema.children):
                raise CannotJoinError(f"{name!r} is a geometry in some files, but not in {footer.file}")
        same = [dict(value["columns"][name]) for _, value in found if name in value["columns"]]
        boxes, kinds = ([column.pop(key, None) for column in same] for key in ("bbox", "geometry_types"))
        if any(column != same[0] for column in same):
            raise CannotJoinError(f"the geometry {name!r} has another encoding or CRS in {first_footer.file}")
        columns[name] = same[0] | {"geometry_types": sorted(set().union(*kinds)) if all(kinds) else []}
        # A box is optional, so one that is 3D or crosses the date line is left out.
        if all(box and len(box) == 4 and box[0] <= box[2] for box in boxes):
            columns[name]["bbox"] = [pick(box[at] for box in boxes) for at, pick in enumerate((min, min, max, max))]
    return first | {"columns": columns}


_JSON_KEYS: dict[bytes, Callable[[Values, Sequence[FileFooter], Node], Any]] = {
    calendar.SPARK_SCHEMA_KEY: _joined_spark_schema,
    b"pandas": _joined_pandas,
    b"geo": _joined_geo,
}
