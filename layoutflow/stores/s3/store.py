"""How S3 is opened, and what Spark needs to reach it."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import cast

from layoutflow.errors import PipelineError
from layoutflow.stores.s3.credentials import S3Credentials
from layoutflow.stores.s3.storage import S3Storage
from layoutflow.stores.store import Store

# Hadoop's own list ends with the instance's role, and misses the profiles and web identities that Python finds.
_KEY_SOURCES = (
    "org.apache.hadoop.fs.s3a.TemporaryAWSCredentialsProvider",
    "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
)


class S3(Store):
    holds_tables = True
    credentials_type = S3Credentials
    conditional_put_scheme = "s3a"
    # The SDK that hadoop-aws needs has 600 MB of clients, one for each of Amazon's services.
    unused_classes = {
        "software.amazon.awssdk_bundle-": re.compile(
            r"software/amazon/awssdk/services/(?!(s3|s3control|sts|kms|sso|ssooidc|dynamodb)/)"
        )
    }

    def open(self, path: str) -> S3Storage:
        # The clients also read a profile's name, retry limits and more from the environment.
        variables = tuple((name, os.environ[name]) for name in sorted(os.environ) if name.startswith("AWS_"))
        return _opened(self.credentials(path), variables)

    def credentials(self, path: str) -> S3Credentials:
        return cast(S3Credentials, super().credentials(path))

    def spark_packages(self, hadoop_version: str) -> list[str]:
        return [f"org.apache.hadoop:hadoop-aws:{hadoop_version}"]

    def spark_conf(self, path: str) -> dict[str, str]:
        """Spark takes the keys from the environment of spark-submit."""
        credentials = self.credentials(path)
        conf = {
            "spark.hadoop.fs.s3a.endpoint.region": credentials.region_or_default,
            "spark.hadoop.fs.s3a.aws.credentials.provider": ",".join(_KEY_SOURCES),
        }
        if endpoint := credentials.endpoint:
            conf |= {"spark.hadoop.fs.s3a.endpoint": endpoint, "spark.hadoop.fs.s3a.path.style.access": "true"}
        if no_metadata := os.environ.get("AWS_EC2_METADATA_DISABLED"):
            conf["spark.executorEnv.AWS_EC2_METADATA_DISABLED"] = no_metadata
        return conf

    def require_same_place(self, path: str, hadoop_setting: Callable[[str], str | None]) -> None:
        for key in (f"fs.s3a.bucket.{path.split('/')[2]}.endpoint", "fs.s3a.endpoint"):
            endpoint = hadoop_setting(key)
            if endpoint and ".amazonaws.com" not in endpoint and not self.credentials(path).endpoint:
                raise PipelineError(
                    f"The Spark session has {key}, and layoutflow would look for {path} on AWS. It does not read "
                    "Hadoop's settings: give the driver AWS_ENDPOINT_URL, and the keys in their usual variables.",
                    code="missing_setting",
                )


@lru_cache(maxsize=16)
def _opened(credentials: S3Credentials, variables: tuple[tuple[str, str], ...]) -> S3Storage:
    return S3Storage(credentials)
