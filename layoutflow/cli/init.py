"""layoutflow init: a small project that runs at once."""

from pathlib import Path

from layoutflow.cli.sample_data import write_sample_data
from layoutflow.json_schema import SCHEMA_FILE
from layoutflow.model.periods import Day

_STARTER = Path(__file__).with_name("starter")
NEXT_STEPS = """
Run a pipeline:    layoutflow run dags/sales.yaml
Audit any table:   layoutflow audit data/clicks
Check the DAGs:    pytest tests
Use Airflow:       AIRFLOW__CORE__DAGS_FOLDER="$PWD/dags" airflow standalone"""


def write_project(folder: Path) -> dict[str, bool]:
    """Returns each name and whether it was written. What is there already is never replaced."""
    # The Python files end in .txt here, so that no tool takes them for modules of this package.
    templates = {str(file.relative_to(_STARTER)).removesuffix(".txt"): file for file in _STARTER.glob("*/*.*")}
    written = {}
    for name, template in sorted((templates | {SCHEMA_FILE.name: SCHEMA_FILE}).items()):
        written[name] = not (path := folder / name).exists()
        if written[name]:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(template.read_bytes())
    written["data/"] = not (folder / "data").exists()
    write_sample_data(folder / "data", Day().step(Day().last_finished(), 2), days=4)
    return written
