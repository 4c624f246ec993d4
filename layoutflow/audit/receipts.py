"""A job leaves a receipt for each step, so that the audit task can tell that this very job ran."""

from layoutflow.model.locations import private_folder
from layoutflow.results import RunReport
from layoutflow.stores.registry import table_storage_for


def _receipt_path(table_path: str, token: str) -> str:
    return f"{private_folder(table_path)}/receipts/{token}.json"


def write_receipt(table_path: str, report: RunReport) -> None:
    table_storage_for(table_path).write(_receipt_path(table_path, report.token), report.model_dump_json().encode())


def read_receipt(table_path: str, token: str) -> RunReport | None:
    content = table_storage_for(table_path).read(_receipt_path(table_path, token)) if token.isalnum() else None
    return None if content is None else RunReport.model_validate_json(content)
