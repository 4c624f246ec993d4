"""Finishes a conversion, from the moment that the old format's last commit names it.

1. Its draft is copied to its record. From then on the old format is not asked again.
2. The new format's files are moved in. A move works once, so a slow process cannot bring them back.
3. The old format clears its own files away.
4. The draft's folder goes, which marks it done. No commit of the new format is ours before that.
"""

from collections.abc import Mapping

from layoutflow.errors import TransientError
from layoutflow.formats.conversion_records import Conversion, ConversionRecord, Conversions
from layoutflow.formats.converter import Converter
from layoutflow.model import locations
from layoutflow.stores.registry import table_storage_for

Pending = tuple[Conversion, ConversionRecord]


def pending_conversion(found: Conversions, converters: Mapping[str, Converter], may_write: bool) -> Pending | None:
    """The conversion that is decided and not finished. With `may_write`, this removes the drafts that have lost."""
    last = found.last
    if last and found.is_pending:
        return last, last.record()
    for conversion in found.with_folder:
        has_lost = last is not None and conversion.version <= last.version
        if not has_lost and (draft := conversion.draft()):
            winner = converters[conversion.source].name_in(conversion.table, draft.closing_commit)
            # The number of that commit is free again once a rival conversion has cleared the old format away.
            if winner == conversion.name and Conversions.of(conversion.table).last in (last, conversion):
                return conversion, draft
            has_lost = winner not in (None, conversion.name)
        if has_lost and may_write and conversion not in Conversions.of(conversion.table).made[-1:]:
            table_storage_for(conversion.folder).delete_folder(conversion.folder)
    return None


def finish(conversion: Conversion, record: ConversionRecord, source: Converter) -> None:
    storage, table_path = table_storage_for(conversion.folder), conversion.table.location
    storage.create(conversion.path, record.model_dump_json().encode())
    for path in record.publishes:
        storage.move(f"{conversion.folder}/{locations.name(path)}", f"{table_path}/{path}")
    storage.sync({table_path, *(locations.parent(f"{table_path}/{path}") for path in record.publishes)})
    source.clear(conversion)
    storage.delete_folder(conversion.folder)
    if storage.is_folder(conversion.folder):
        raise TransientError(
            f"{conversion.folder} could not be deleted, which is the last step of a conversion. "
            "Check its permissions, and run again.",
            code="store_unavailable",
        )
