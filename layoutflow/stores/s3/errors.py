"""Turns the failures of both S3 clients into errors that say what to do, and whether a retry can help."""

import re

from layoutflow.errors import LayoutflowError, SetupError, TransientError
from layoutflow.stores.s3.credentials import S3Credentials

_WHERE_KEYS_GO = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a spark.storage_connection."
_BAD_KEYS = f"S3 does not accept the keys. {_WHERE_KEYS_GO}"
_DENIED = "S3 denies access. Check the keys, and that they may list the bucket and get, put and delete below this path."
_WRONG_REGION = "The bucket is not in {region}. Set AWS_REGION, or region_name in the connection."
NO_EXCLUSIVE_CREATE = (
    "This S3 server does not honour If-None-Match, so two writers could lose rows. "
    "It can be read and audited; upgrade it, or put the warehouse elsewhere."
)
_LASTING = {
    "NoCredentialsError": f"No S3 keys were found. {_WHERE_KEYS_GO}",
    "PartialCredentialsError": f"One of the two S3 keys is missing. {_WHERE_KEYS_GO}",
    "ProfileNotFound": "AWS_PROFILE names a profile that does not exist. Correct or unset it.",
    "ParamValidationError": "This is not a bucket and a key. Write it like s3://bucket/folder.",
    "NoSuchBucket": "The bucket does not exist. Create it, or correct the path.",
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken"), _BAD_KEYS),
    **dict.fromkeys(("AccessDenied", "403"), _DENIED),
    **dict.fromkeys(("PermanentRedirect", "AuthorizationHeaderMalformed", "301"), _WRONG_REGION),
}


def explained(path: str, code: str, credentials: S3Credentials) -> LayoutflowError:
    """`code` is S3's own, or the client's name for the failure. The server's text is left out: it may quote a key."""
    region = credentials.region_or_default
    if code == "NotImplemented":
        return SetupError(f"{path}: {NO_EXCLUSIVE_CREATE} ({code})", code="unsupported_store")
    if advice := _LASTING.get(code):
        return SetupError(f"{path}: {advice.format(region=region)} ({code})", code="store_refused")
    server = credentials.endpoint or f"S3 in {region}"
    return TransientError(
        f"{path}: the request to {server} failed ({code}). If that lasts, check the endpoint.", code="store_unavailable"
    )


def arrow_code(error: Exception) -> str | None:
    """pyarrow gives the code only in its message, as in `AWS Error NO_SUCH_BUCKET during ...`."""
    found = re.search(r"AWS Error (\w+)(?: \(HTTP status (\d+)\))?", str(error))
    return found and (found[2] or found[1].title().replace("_", ""))
