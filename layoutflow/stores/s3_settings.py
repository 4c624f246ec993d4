"""Where S3 is and who we are to it. The AWS_ variables say so for Python and for Spark alike."""

import os

_PLACE = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def s3_endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


def s3_region() -> str:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"


def s3_place() -> dict[str, str]:
    """The variables that are no secret."""
    return {name: os.environ[name] for name in _PLACE if os.environ.get(name)}


def s3_environment() -> dict[str, str]:
    """The variables that mean the same on another machine. Profiles, roles and token files are each machine's own."""
    # An empty token covers one that the other machine holds for other keys.
    keys = {name: os.environ.get(name, "") for name in _KEYS} if os.environ.get(_KEYS[0]) else {}
    return s3_place() | keys
