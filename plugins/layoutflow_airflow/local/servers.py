"""Starts and stops Airflow's processes."""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx
import psutil

from layoutflow.errors import SetupError
from layoutflow_airflow.local.client import AirflowClient, wait_for

HOST = "127.0.0.1"
USER = "admin"
# The scheduler's log server would listen on every interface; the API server reads the logs from disk anyway.
SERVICES = (["api-server"], ["scheduler", "--skip-serve-logs"], ["dag-processor"])


class LocalAirflow:
    """An API server, scheduler and DAG processor on loopback and SQLite, with all their state in `home`."""

    def __init__(self, home: Path, dags: Path, environment: Mapping[str, str] | None = None, port: int = 0) -> None:
        """`environment` overrides the settings here, in all processes. A busy `port` gives way to a free one."""
        self.home = home.absolute()
        self.port = _free_port(port)
        self.url = f"http://{HOST}:{self.port}"
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        passwords = self.home / "passwords.json"
        if not passwords.exists():
            passwords.write_text(json.dumps({USER: secrets.token_hex(8)}))
        self.password: str = json.loads(passwords.read_text())[USER]
        # Settings that are meant for another Airflow must not point this one at its database.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")}
        self.environment = inherited | self._settings(dags.absolute(), passwords) | dict(environment or {})
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def _settings(self, dags: Path, passwords: Path) -> dict[str, str]:
        return {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), HOST])),
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            # Each Spark task takes all cores, so more at once would only compete.
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__API__HOST": HOST,
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES": "1",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
        }

    def __enter__(self) -> Self:
        try:
            if self._start(["db", "migrate"]).wait():
                raise SetupError(
                    f"Airflow's database could not be made. See {self.home / 'db.log'}.", code="airflow_failed"
                )
            for arguments in SERVICES:
                self.processes[arguments[0]] = self._start(arguments)
            self.client = wait_for("Airflow to start", self._log_in)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        running: list[psutil.Process] = []
        for process in self.processes.values():
            if process.poll() is None:
                running += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for member in running:
                with suppress(psutil.NoSuchProcess):
                    stop(member)
            _, running = psutil.wait_procs(running, timeout=3)

    def check_alive(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise SetupError(f"Airflow's {name} has stopped. See {self.home / name}.log.", code="airflow_failed")

    def _start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        with open(self.home / f"{arguments[0]}.log", "wb") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def _log_in(self) -> AirflowClient | None:
        self.check_alive()
        try:
            return AirflowClient(self.url, USER, self.password, self.check_alive)
        except httpx.TransportError:
            return None


def _free_port(preferred: int) -> int:
    try:
        with socket.create_server((HOST, preferred)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not preferred:
            raise
        return _free_port(0)
