"""docker-compose.yaml as Compose itself reads it. stack.py runs its services."""

import re

import pytest

from scripts.compose_secrets import write_secrets
from tests.production.stack import compose_config
from tests.project import ROOT


def test_it_does_not_start_without_secrets(tmp_path):
    (tmp_path / ".env").touch()
    with pytest.raises(ValueError, match=r"run scripts/compose_secrets\.py"):
        compose_config(tmp_path / ".env")


def test_secrets_are_private_and_survive_the_switch_to_s3(tmp_path):
    write_secrets(file := tmp_path / ".env", with_s3=False)
    secrets, plain = file.read_text(), compose_config(file)["services"]
    write_secrets(file, with_s3=True)
    assert file.read_text().startswith(secrets) and file.stat().st_mode & 0o777 == 0o600
    services = compose_config(file)["services"]
    assert services.keys() - plain.keys() == {"s3"}
    warehouses = [found["airflow-scheduler"]["environment"]["LAYOUTFLOW_WAREHOUSE"] for found in (plain, services)]
    assert warehouses == ["/shared/warehouse", "s3://layoutflow/warehouse"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert all(("healthcheck" in service) == (service["restart"] != "no") for service in services.values())


def test_the_dockerfile_copies_only_what_is_in_its_context():
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copies = re.findall(r"^COPY (.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    assert sorted(" ".join(copies).split()) == sorted(name for name in allowed if (ROOT / name).exists())
