"""The button on an audit task."""

from typing import Any
from urllib.parse import quote, urlencode

from airflow.sdk import BaseOperator, BaseOperatorLink

from layoutflow_airflow.ui import page_url


class LayoutLink(BaseOperatorLink):
    name = "Layout"

    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        return f"{page_url(quote(ti_key.dag_id))}?{urlencode({'task_id': ti_key.task_id, 'run_id': ti_key.run_id})}"
