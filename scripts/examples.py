"""The example DAGs in a local Airflow, with their data."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from layoutflow.cli.sample_data import write_page_views, write_sample_data
from layoutflow.submit.jvm import require_java
from layoutflow_airflow.local import LocalAirflow

PROJECT = Path(__file__).resolve().parent.parent
STATE = PROJECT / ".local"


def example_airflow(
    state: Path, dags: Path = PROJECT / "dags", environment: Mapping[str, str] | None = None, port: int = 0
) -> LocalAirflow:
    """Keeps Airflow's home, the sample data and the warehouse in `state`."""
    require_java()
    # Up to tomorrow, so that the scheduled examples still find their files after midnight.
    for write in (write_sample_data, write_page_views):
        write(state / "data", datetime.now(UTC).date() + timedelta(days=1), days=9)
    places = {"LAYOUTFLOW_DATA": str(state / "data"), "LAYOUTFLOW_WAREHOUSE": str(state / "warehouse")}
    return LocalAirflow(state / "airflow", dags, places | dict(environment or {}), port)
