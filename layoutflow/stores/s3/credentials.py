"""Where S3 is, and who we are to it. The AWS_ variables are read as the default, and never written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from layoutflow.stores.credentials import Credentials, StorageConnection


@dataclass(frozen=True)
class S3Credentials(Credentials):
    """Without keys, each machine uses its own profile or role."""

    endpoint: str | None = None
    region: str | None = None
    access_key: str | None = field(default=None, repr=False)
    secret_key: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)

    @classmethod
    def from_connection(cls, connection: StorageConnection) -> Self:
        extra = connection.extra
        keys = (connection.login, connection.password, extra.get("aws_session_token")) if connection.login else ()
        return cls(*(value or None for value in (extra.get("endpoint_url"), extra.get("region_name"), *keys)))

    def with_defaults(self) -> Self:
        placed = replace(
            self,
            endpoint=self.endpoint or _variable("AWS_ENDPOINT_URL_S3") or _variable("AWS_ENDPOINT_URL"),
            region=self.region or _variable("AWS_REGION") or _variable("AWS_DEFAULT_REGION"),
        )
        # The three go together: a token in the environment belongs to the environment's keys.
        if self.access_key or not (access_key := _variable("AWS_ACCESS_KEY_ID")):
            return placed
        secret_key, token = _variable("AWS_SECRET_ACCESS_KEY"), _variable("AWS_SESSION_TOKEN")
        return replace(placed, access_key=access_key, secret_key=secret_key, session_token=token)

    @property
    def region_or_default(self) -> str:
        return self.region or "us-east-1"

    def public_variables(self) -> Mapping[str, str | None]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": None,
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_EC2_METADATA_DISABLED": _variable("AWS_EC2_METADATA_DISABLED"),
        }

    def secret_variables(self) -> Mapping[str, str | None]:
        if not self.access_key:
            return {}
        return {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_SESSION_TOKEN": self.session_token,
        }


def _variable(name: str) -> str | None:
    return os.environ.get(name) or None
