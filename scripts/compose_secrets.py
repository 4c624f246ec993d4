"""Writes random secrets for docker-compose.yaml into .env. Those that are there already stay."""

import argparse
import base64
import secrets
from pathlib import Path

S3_SETTINGS = {"COMPOSE_PROFILES": "s3", "LAYOUTFLOW_ROOT": "s3://layoutflow"}


def write_secrets(file: Path, with_s3: bool) -> None:
    names = ("POSTGRES_PASSWORD", "AIRFLOW_JWT_SECRET", "S3_ACCESS_KEY", "S3_SECRET_KEY")
    fresh = {name: secrets.token_hex(32) for name in names}
    fresh["AIRFLOW_FERNET_KEY"] = base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()
    file.touch(mode=0o600)
    lines = [line for line in file.read_text().splitlines() if line.partition("=")[0] not in S3_SETTINGS]
    present = {line.partition("=")[0] for line in lines}
    wanted = fresh | (S3_SETTINGS if with_s3 else {})
    lines += [f"{name}={value}" for name, value in wanted.items() if name not in present]
    file.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", action="store_true", help="keep the data and the warehouse on the S3 service")
    write_secrets(Path(__file__).resolve().parent.parent / ".env", parser.parse_args().s3)
