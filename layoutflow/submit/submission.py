"""The one function that builds a spark-submit call, for the CLI and for the Airflow operator."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from layoutflow.errors import PipelineError
from layoutflow.model.table import SparkSettings
from layoutflow.model.variables import expand_setting
from layoutflow.stores.registry import default_credentials
from layoutflow.submit import spark_conf
from layoutflow.submit.code_archive import code_archives
from layoutflow.submit.expansion import with_variables_expanded
from layoutflow.submit.jars import resolve_jars
from layoutflow.submit.java_classes import conditional_put_jar
from layoutflow.submit.job import EVENTS_FILE, PLANS_FILE, Job
from layoutflow.submit.jvm import local_java_options, require_java, warm_up_in_background
from layoutflow.submit.planning import NO_PLANS, Plans, has_little_jvm_work
from layoutflow.submit.processes import holding_job_folder
from layoutflow.submit.spark_install import require_spark, spark_home
from layoutflow.submit.spark_properties import properties_text

_APPLICATION = """\
import os, sys
from layoutflow.submit.spark_install import prefer_installed_pyspark
if sys.argv[2].startswith("local"):
    prefer_installed_pyspark()
from layoutflow_spark.run.main import main
status = main(*sys.argv[1:])
sys.stderr.flush()
os._exit(status)
"""


@dataclass(frozen=True)
class Submission:
    binary: str
    master: str
    deploy_mode: str
    name: str
    application: str
    arguments: list[str]
    properties_file: str
    """All settings are in this private file, so that none is in an argument list."""
    environment: Mapping[str, str] = field(repr=False)
    """The whole environment of spark-submit, which holds the stores' keys."""
    events_file: Path
    """Where a driver in client mode reports. One in the cluster leaves only its receipt."""

    @property
    def process_options(self) -> dict[str, Any]:
        """The arguments for Popen. The job is a session of its own, so that `end_session` can find all of it."""
        return {
            "env": self.environment,
            "stdin": subprocess.DEVNULL,
            "encoding": "utf-8",
            "errors": "replace",
            "start_new_session": True,
        }

    @property
    def command(self) -> list[str]:
        options = ["--master", self.master, "--deploy-mode", self.deploy_mode, "--name", self.name]
        return [self.binary, *options, "--properties-file", self.properties_file, self.application, *self.arguments]


@contextmanager
def prepare_submission(
    job: Job,
    plans: Plans = NO_PLANS,
    master: str | None = None,
    deploy_mode: str | None = None,
    spark: SparkSettings | None = None,
) -> Iterator[Submission]:
    """Yields the call that runs `job`. Its files last as long as the block.

    `master` and `deploy_mode` are those of a connection, and `spark` stands in for the job's own settings.
    """
    require_java()
    require_spark()
    settings = spark or job.spark
    master, own_conf = master or master_of(settings), _expanded_conf(settings)
    is_local, is_standalone = master.startswith("local"), master.startswith("spark://")
    # A standalone cluster cannot run a Python driver, and a job that audits itself answers through a file.
    needs_client = is_local or is_standalone or job.audit or job.dry_run
    deploy_mode = "client" if needs_client else settings.deploy_mode or deploy_mode or "client"
    packages, connector_conf, conditional_puts = spark_conf.connectors(job)
    libraries = job_jars(settings, packages)
    # Last, so that the class archive of the libraries still fits.
    jars = [*libraries, *map(conditional_put_jar, conditional_puts)]
    with (
        tempfile.TemporaryDirectory(prefix="layoutflow-", ignore_cleanup_errors=True) as temporary,
        holding_job_folder(Path(temporary)),
    ):
        folder = Path(temporary)
        (folder / EVENTS_FILE).touch()
        job_file, application, properties = (
            folder / "layoutflow-job.json",
            folder / "layoutflow_job.py",
            folder / "spark.properties",
        )
        job_file.write_text(with_variables_expanded(job).model_dump_json(), encoding="utf-8")
        application.write_text(_APPLICATION)
        defaults = spark_conf.DEFAULTS | (spark_conf.local_conf() if is_local else {})
        defaults["spark.sql.warehouse.dir"] = str(folder / "catalog") if is_local else "spark-warehouse"
        if is_local or is_standalone:
            defaults["spark.pyspark.python"] = (is_standalone and os.environ.get("PYSPARK_PYTHON")) or sys.executable
        needed = connector_conf | {"spark.submit.pyFiles": ",".join(map(str, code_archives(job, folder, is_local)))}
        if deploy_mode == "client":
            # A driver in the cluster plans for itself: it may have other libraries, and start hours from now.
            (folder / PLANS_FILE).write_bytes(pickle.dumps(plans))
            needed |= {
                "spark.pyspark.driver.python": sys.executable,
                "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
            }
        else:
            needed |= {"spark.files": str(job_file)} | spark_conf.remote_driver_conf()
        if is_local:
            needed["spark.driver.defaultJavaOptions"] = " ".join(
                [
                    *local_java_options(libraries, has_little_jvm_work(job, plans)),
                    f'"-Djava.io.tmpdir={folder}"',
                ]
            )
        else:
            needed["spark.jars"] = ",".join(map(str, jars))
        text, environment = properties_text(defaults, needed, own_conf), _environment(is_local, folder)
        if master.startswith("k8s://") and deploy_mode == "cluster":
            _require_upload_path(text)
            # spark-submit itself uploads the job's files, so it needs the store's jars.
            site_jars = os.environ.get("SPARK_DIST_CLASSPATH")
            environment["SPARK_DIST_CLASSPATH"] = os.pathsep.join(filter(None, [*map(str, jars), site_jars]))
        properties.write_text(text, encoding="utf-8")
        yield Submission(
            binary=str(spark_home() / "bin" / "spark-submit"),
            master=master,
            deploy_mode=deploy_mode,
            name=".".join((job.pipeline.name, *(job.steps if len(job.steps) == 1 else ()))),
            application=str(application),
            arguments=[str(job_file) if deploy_mode == "client" else job_file.name, master],
            properties_file=str(properties),
            environment=environment,
            events_file=folder / EVENTS_FILE,
        )
    if is_local:
        warm_up_in_background(packages, settings.packages, libraries)


def master_of(settings: SparkSettings) -> str:
    return expand_setting(settings.master) or "local[*]"


def job_jars(settings: SparkSettings, packages: Sequence[str]) -> list[Path]:
    ivy_conf = {key: value for key, value in _expanded_conf(settings).items() if key.startswith("spark.jars.")}
    return resolve_jars([*packages, *settings.packages], properties_text({}, {}, ivy_conf))


def _expanded_conf(settings: SparkSettings) -> dict[str, str]:
    return {key: expand_setting(value) for key, value in settings.conf.items()}


def _environment(is_local: bool, folder: Path) -> dict[str, str]:
    variables: dict[str, str | None] = {
        **os.environ,
        "SPARK_HOME": str(spark_home()),
        # Under another locale the JVM skips non-ASCII folders in silence.
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
        "SPARK_LAUNCHER_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
        # What a killed process leaves behind goes with the job's folder.
        "TMPDIR": str(folder),
    }
    if is_local:
        variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "OPENBLAS_NUM_THREADS": "1"}
    for credentials in default_credentials():
        variables |= {**credentials.public_variables(), **credentials.secret_variables()}
    return {name: value for name, value in variables.items() if value is not None}


def _require_upload_path(properties: str) -> None:
    if "spark.kubernetes.file.upload.path" not in properties:
        raise PipelineError(
            "spark.conf: a driver on Kubernetes fetches the job's files from a shared store. "
            "Set spark.kubernetes.file.upload.path, like s3a://bucket/uploads.",
            code="missing_setting",
        )
