"""Makes one schema for all files of a delivery."""

from collections.abc import Sequence

import pyarrow as pa

from layoutflow.model.column_types import to_columns
from layoutflow_spark.read.sources.names import locate, missing_column
from layoutflow_spark.read.sources.options import ReadOptions
from layoutflow_spark.read.sources.tasks import FileSplit, errors_naming
from layoutflow_spark.read.sources.type_union import common_type, storable

FileSchemas = Sequence[tuple[FileSplit, pa.Schema]]


def union_of_columns(found: FileSchemas) -> pa.Schema:
    """Every column of any file, each in a type that holds all of its values."""
    columns, previous = pa.struct([]), None
    for file, schema in found:
        if schema != previous:
            with errors_naming(file.file.path):
                columns = common_type([columns, pa.struct(list(schema))])
        previous = schema
    return pa.schema(list(columns))


def checked_columns(declared: pa.Schema, found: FileSchemas, options: ReadOptions) -> pa.Schema:
    """Returns `declared`, or raises if a required column is in none of the files."""
    name_lists = dict.fromkeys((*schema.names, *set(file.folder_values) - set(schema.names)) for file, schema in found)
    present = {name for names in name_lists for name in locate(declared.names, names)}
    for name in declared.names if found else ():
        if name not in present and name not in options.optional_columns:
            with errors_naming(found[0][0].file.path):
                raise missing_column(name, found[0][1].names)
    return declared


def with_folder_columns(schema: pa.Schema, files: Sequence[FileSplit]) -> pa.Schema:
    """`schema` plus the columns of `name=value` folders.

    They are strings: a type taken from one day's folders might not hold the next day's.
    """
    folders = list(dict.fromkeys(name for file in files for name in file.folder_values))
    in_files = locate(folders, schema.names)
    fields = [*schema, *(pa.field(name, pa.string()) for name in folders if name not in in_files)]
    complete = pa.schema([(field.name, storable(field.type, field.name)) for field in fields])
    to_columns(complete)
    return complete
