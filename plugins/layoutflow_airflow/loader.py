"""Loads a folder of pipeline files."""

from pathlib import Path

from airflow.sdk import DAG, get_parsing_context
from airflow.sdk.importers import find_file_dag_definitions

from layoutflow.errors import PipelineError
from layoutflow.model.pipeline_file import load_pipeline
from layoutflow_airflow.dag_builder import build_dag
from layoutflow_airflow.private_airflow import report_import_errors


def load_dags(folder: str | Path) -> dict[str, DAG]:
    """Registers a DAG for each YAML file in and below `folder` that .airflowignore does not exclude.

    A broken file becomes an import error of its own. Outside Airflow's parser, it raises PipelineError.
    """
    folder = Path(folder).absolute()
    if not folder.is_dir():
        raise PipelineError(f"{folder} is not a folder. Call load_dags(Path(__file__).parent).", code="bad_argument")
    wanted = get_parsing_context().dag_id
    dags: dict[str, DAG] = {}
    homes: dict[str, Path] = {}
    errors: dict[Path, str] = {}
    found = find_file_dag_definitions(folder, [".yaml", ".yml"])
    paths = sorted(file.path for file in found if not file.path.name.startswith("."))
    for path in paths:
        try:
            # Every task parses its DAG again, and should not pay for the others.
            if wanted and wanted.encode() not in path.read_bytes():
                continue
            pipeline = load_pipeline(path)
            if (home := homes.setdefault(pipeline.name, path)) != path:
                raise PipelineError(
                    f"name: {home} is also called {pipeline.name!r}. Rename one.", code="invalid_pipeline"
                )
            if wanted in (None, pipeline.name):
                dags[pipeline.name] = build_dag(pipeline)
        except Exception as error:  # A callback's module, or Airflow itself, may raise anything.
            errors[path] = str(error) if str(error).startswith(str(path)) else f"{path}: {error}"
    # Airflow deactivates all DAGs of a file that has an import error, so under its parser the loader must not raise.
    if not report_import_errors(paths, errors) and errors:
        raise PipelineError("\n".join(errors.values()), code="invalid_pipeline")
    return dags
