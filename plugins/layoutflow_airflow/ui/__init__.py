"""The Layout tab."""

from urllib.parse import urlsplit

from airflow.sdk.configuration import conf

URL_PREFIX = "/layoutflow"
RESULT_KEY = "audit_result"
"""The XCom that holds an audit task's AuditResult."""


def page_url(dag_id: str) -> str:
    root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/")
    return f"{root}{URL_PREFIX}/dags/{dag_id}"
