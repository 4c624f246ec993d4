"""The services of docker-compose.yaml as plain processes, with the file's own commands, environment and checks."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import venv
from contextlib import suppress
from pathlib import Path

import psutil

from layoutflow.submit.spark_install import cache_folder, package_folder, spark_home
from layoutflow_airflow.local import wait_for
from scripts.compose_secrets import write_secrets
from tests.production.programs import SEARCH_PATH, program
from tests.project import ROOT

HOST = "127.0.0.1"
PORTS = (5432, 7077, 8080, 8090, 8091, 8333, 8380, 8888, 8974, 9083, 9333)
GRPC_OFFSET = 10_000
"""SeaweedFS opens a second port this far above each of its own."""
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def compose_config(env_file):
    command = [program("docker-compose"), "--env-file", str(env_file), "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env={"PATH": SEARCH_PATH}, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)


def free_ports(count):
    """Below the range from which the system picks its own."""
    found = []
    # With gaps, because a second worker takes the port after the first one's.
    for port in range(12_000 + os.getpid() % 250 * 40, 22_700, 3):
        with suppress(OSError), socket.create_server((HOST, port)), socket.create_server((HOST, port + GRPC_OFFSET)):
            found.append(port)
        if len(found) == count:
            break
    return found


def bare_python(folder):
    """With only what executors are said to need, so that our code has to reach them with the job."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    installed = package_folder("pyarrow").parent
    for library in (*installed.glob("pyarrow*"), *installed.glob("numpy*")):
        (packages / library.name).symlink_to(library)
    return folder / "bin" / "python"


class Stack:
    """Host names become loopback, ports free ones, and volumes folders."""

    def __init__(self):
        # Not under pytest's folder, which PostgreSQL's own user could not enter.
        self.folder = Path(tempfile.mkdtemp(prefix="layoutflow-stack-"))
        self.folder.chmod(0o755)
        write_secrets(self.folder / ".env", with_s3=True)
        self.secrets = dict(line.split("=", 1) for line in (self.folder / ".env").read_text().splitlines()[:5])
        self.services = compose_config(self.folder / ".env")["services"]
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.processes = {}
        self.places = {
            "/shared/cache": cache_folder(),
            "/shared": self.folder / "shared",
            "/data": self.folder / "s3",
            "/opt/dags": self.folder / "dags",
            "/opt/scripts": ROOT / "scripts",
        }
        for name in ("shared", "s3", "spark-conf"):
            (self.folder / name).mkdir()
        shutil.copytree(ROOT / "dags", self.folder / "dags")
        (self.folder / "spark-conf" / "spark-defaults.conf").write_text(
            f"spark.driver.extraJavaOptions {QUICK_JVM}\nspark.executor.extraJavaOptions {QUICK_JVM}\n"
            "spark.ui.enabled false\nspark.sql.shuffle.partitions 4\n"
        )
        own = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "AWS_", "PYSPARK"))}
        self.machine = own | {
            "PATH": SEARCH_PATH,
            "NO_PROXY": HOST,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PYSPARK_PYTHON": str(bare_python(self.folder / "executor-python")),
            "SPARK_HOME": str(spark_home()),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_LOCAL_HOSTNAME": HOST,
            "SPARK_CONF_DIR": str(self.folder / "spark-conf"),
            "SPARK_DAEMON_JAVA_OPTS": QUICK_JVM,
            "SPARK_LAUNCHER_OPTS": QUICK_JVM,
        }

    def here(self, text):
        hosts = "|".join(self.services)
        text = re.sub(rf"(?<=[/@])({hosts})(?=:\d)|^(spark-master|airflow-scheduler)$|0\.0\.0\.0", HOST, text)
        text = re.sub(rf"\b({'|'.join(map(str, PORTS))})\b", lambda port: str(self.ports[int(port[0])]), text)
        return re.sub(rf"(?<![^=])({'|'.join(self.places)})", lambda place: str(self.places[place[0]]), text)

    def environment(self, name):
        return self.machine | {key: self.here(value) for key, value in self.services[name]["environment"].items()}

    def start(self, *names):
        """With what they depend on, and waits until all are healthy or done."""
        if waiting := [name for name in names if name not in self.processes]:
            self.start(*{other for name in waiting for other in self.services[name].get("depends_on", ())})
            started = [name for name in waiting if name not in self.processes]
            for name in started:
                self._launch(name)
            for name in started:
                wait_for(f"{name} to be ready", lambda name=name: self._is_ready(name), seconds=180)

    def spawn(self, name, command, environment, **options):
        with open(self.folder / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                [program(command[0]), *command[1:]],
                env=environment,
                cwd=self.folder / "shared",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                **options,
            )

    def _launch(self, name):
        service, environment = self.services[name], self.environment(name)
        command = [self.here(word) for word in service["command"]]
        if name == "postgres":
            options = self._create_database(environment)
            self.spawn(name, [*command, "-D", self.folder / name, "-k", "", "-F"], environment, **options)
        else:
            self.spawn(name, ["weed", *command] if name == "s3" else command, environment)
        for replica in range(1, service.get("deploy", {}).get("replicas", 1)):
            self.spawn(f"{name}-{replica}", command, environment)

    def _create_database(self, environment):
        """What the image's entry point does."""
        (data := self.folder / "postgres").mkdir()
        owner = {"user": "nobody"} if os.geteuid() == 0 else {}
        (password := self.folder / "postgres-password").write_text(environment["POSTGRES_PASSWORD"])
        if owner:
            shutil.chown(data, **owner)
        options = {"check": True, "capture_output": True, "text": True, "cwd": data, **owner}
        account = ["-U", environment["POSTGRES_USER"], "--pwfile", password, "--auth", "scram-sha-256"]
        subprocess.run([program("initdb"), "-D", data, "-E", "UTF8", "--no-locale", "--no-sync", *account], **options)
        creation = f"CREATE DATABASE {environment['POSTGRES_DB']}\n"
        subprocess.run([program("postgres"), "--single", "-D", data, "postgres"], input=creation, **options)
        return owner

    def _is_ready(self, name):
        status, check = self.processes[name].poll(), self.services[name].get("healthcheck")
        if status is not None and (status or check):
            raise RuntimeError(f"{name} has stopped:\n{(self.folder / f'{name}.log').read_text()[-3000:]}")
        if not check:
            return status == 0
        _, executable, *arguments = map(self.here, check["test"])
        done = subprocess.run([program(executable), *arguments], env=self.environment(name), capture_output=True)
        return done.returncode == 0

    def family(self, name):
        with suppress(psutil.NoSuchProcess):
            if self.processes[name].poll() is None:
                return [head := psutil.Process(self.processes[name].pid), *head.children(recursive=True)]
        return []

    def kill(self, *names):
        members = [member for name in names for member in self.family(name)]
        for member in members:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for name in names:
            self.processes.pop(name).wait()

    def revive(self, replica):
        name = replica.rpartition("-")[0]
        self.spawn(replica, self.processes[name].args, self.environment(name))

    def close(self):
        if "postgres" in self.processes:
            # Killed outright, it would leave its shared memory behind.
            self.processes["postgres"].send_signal(signal.SIGQUIT)
            self.processes["postgres"].wait()
        self.kill(*self.processes)
        shutil.rmtree(self.folder, ignore_errors=True)

    def s3_variables(self, port=None):
        return {
            "AWS_ACCESS_KEY_ID": self.secrets["S3_ACCESS_KEY"],
            "AWS_SECRET_ACCESS_KEY": self.secrets["S3_SECRET_KEY"],
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port or self.ports[8333]}",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_PROFILE")),
        }

    def sql(self, database, statement):
        address = ["-h", HOST, "-p", str(self.ports[5432]), "-U", "airflow", "-d", database]
        environment = self.machine | {"PGPASSWORD": self.secrets["POSTGRES_PASSWORD"]}
        return subprocess.check_output([program("psql"), *address, "-Atc", statement], env=environment, text=True)
