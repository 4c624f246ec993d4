"""layoutflow doctor: checks what a run needs, and goes on after a failure so that all are seen at once."""

import os
import socket
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from layoutflow.errors import LayoutflowError, MissingInputError, SetupError, with_code
from layoutflow.formats.registration import registration_of
from layoutflow.model.dated_paths import DATE_FIELD
from layoutflow.model.locations import PRIVATE_FOLDER, parent
from layoutflow.model.pipeline import Pipeline
from layoutflow.model.pipeline_file import load_pipeline
from layoutflow.plan.deliveries import find_delivery
from layoutflow.stores.registry import storage_for, table_storage_for
from layoutflow.submit import spark_conf
from layoutflow.submit.connections import connected
from layoutflow.submit.job import Job
from layoutflow.submit.jvm import require_java
from layoutflow.submit.spark_install import require_spark, spark_home
from layoutflow.submit.submission import job_jars, master_of


class Check(NamedTuple):
    subject: str
    verdict: Literal["ok", "warn", "FAIL"]
    detail: str


def examine(files: Sequence[Path]) -> Iterator[Check]:
    yield _check("Java", require_java)
    yield _check("Spark", lambda: f"{require_spark()} in {spark_home()}")
    for file in files:
        try:
            for check in _examine_pipeline(load_pipeline(file)):
                yield check._replace(subject=f"{file}: {check.subject}")
        except LayoutflowError as error:
            # Without its connections, the other checks would look at some other cluster or store.
            yield Check(str(file), "FAIL", with_code(error))


def _examine_pipeline(pipeline: Pipeline) -> Iterator[Check]:
    job = Job(pipeline=pipeline, steps=tuple(pipeline.steps), periods=(pipeline.batch_period.last_finished(),))
    with connected(job.spark) as settings:
        yield _check("master", lambda: _master(master_of(settings)))
        yield _check(
            "jars", lambda: f"{len(job_jars(settings, spark_conf.connectors(job).packages))} besides Spark's own"
        )
        yield _check("warehouse", lambda: _writable(pipeline.resolve(pipeline.warehouse)))
        for name, source in pipeline.sources.items():
            # Another pipeline's table is not there before that pipeline has run.
            yield _check(f"source {name}", partial(_source, job, name), source.optional or source.format == "table")
        for name in pipeline.compact:
            yield _check(f"table {name}", partial(_writable, pipeline.table_ref(name).warehouse))
        if any(pipeline.spark_of(step).metastore for step in pipeline.tables):
            yield _check("metastore", partial(_metastores, pipeline))


def _check(subject: str, look: Callable[[], str], may_be_missing: bool = False) -> Check:
    try:
        return Check(subject, "ok", look())
    except (LayoutflowError, OSError, ValueError) as error:
        return Check(
            subject, "warn" if may_be_missing and isinstance(error, MissingInputError) else "FAIL", with_code(error)
        )


def _master(master: str) -> str:
    if master.startswith("spark://"):
        return _answering([f"spark://{address}" for address in master.removeprefix("spark://").split(",")])
    if master == "yarn" and not {"HADOOP_CONF_DIR", "YARN_CONF_DIR"} & os.environ.keys():
        raise SetupError("YARN is found through its configuration. Set HADOOP_CONF_DIR.", code="missing_setting")
    return master if master.startswith("local") else f"{master} (not contacted)"


def _metastores(pipeline: Pipeline) -> str:
    uris = {found.uri for step in pipeline.tables if (found := registration_of(pipeline, step))}
    return ", ".join(_answering(uri.split(",")) for uri in sorted(uris)) or "none"


def _answering(alternatives: Sequence[str]) -> str:
    for uri in alternatives:
        with suppress(OSError), socket.create_connection((urlsplit(uri).hostname, urlsplit(uri).port or 0), timeout=5):
            return f"{uri} answers"
    raise SetupError(
        f"Nothing answers at {' or '.join(alternatives)}. Check the host and port, and that it runs.",
        code="server_unreachable",
    )


def _writable(folder: str) -> str:
    """Tries the operations of a commit in `folder`."""
    storage, probe = table_storage_for(folder), f"{folder}/{PRIVATE_FOLDER}/.doctor-{uuid.uuid4().hex}"
    storage.create(f"{probe}/staged", b"")
    try:
        storage.require_exclusive_create(f"{probe}/staged")
        storage.move(f"{probe}/staged", f"{probe}/published")
        storage.open(f"{probe}/published").close()
    finally:
        storage.delete_folder(probe)
        storage.drop_empty_folders(parent(probe), parent(folder))
    return f"{folder} takes commits"


def _source(job: Job, name: str) -> str:
    """Opens a file of the source. The last delivery of a dated one may not have come yet, so any other will do."""
    pipeline, source = job.pipeline, job.pipeline.sources[name]
    delivery = find_delivery(pipeline, name, job.periods[0])
    if source.is_dated and not delivery.present:
        undated = source.model_copy(update={"path": DATE_FIELD.sub("**", source.path)})
        delivery = find_delivery(pipeline.model_copy(update={"sources": {name: undated}}), name, job.periods[0])
    if not delivery.present:
        raise MissingInputError(f"No file matches {delivery.pattern}. Check the path.", code="missing_input")
    for file in delivery.files[:1]:
        storage_for(file.path).open(file.path).close()
    return f"{len(delivery.files):,} file(s) at {delivery.pattern}"
