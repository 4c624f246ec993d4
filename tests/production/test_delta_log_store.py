import pytest
from py4j.protocol import Py4JJavaError

from layoutflow.formats.delta.snapshot import DELTA
from layoutflow.stores.registry import for_spark, storage_for
from layoutflow.submit import jars
from layoutflow.submit.java_classes import conditional_put_jar
from tests.production.hive import jvm_with_s3

pytestmark = [pytest.mark.servers, pytest.mark.jvm]


def test_the_server_itself_refuses_a_second_commit_of_one_version(stack, bucket):
    """The class does not look before it writes, so only If-None-Match can stop the second driver."""
    commit = f"{bucket}/_delta_log/00000000000000000001.json"
    with jvm_with_s3(stack, [*jars.resolve_jars(DELTA.packages), conditional_put_jar(DELTA)]) as (jvm, settings):
        conf = jvm.org.apache.hadoop.conf.Configuration()
        for key, value in settings.items():
            conf.set(key, value)
        store, path = getattr(jvm, DELTA.conditional_put.name)(conf), jvm.org.apache.hadoop.fs.Path(for_spark(commit))

        def write(line, overwrite=False):
            store.write(path, jvm.java.util.ArrayList([line]).iterator(), overwrite, conf)
            return storage_for(commit).read(commit)

        assert write("first") == b"first\n"
        with pytest.raises(Py4JJavaError, match=r"java\.nio\.file\.FileAlreadyExistsException"):
            write("second")
        assert write("first") == b"first\n", "a repeated request is no conflict"
        assert write("checkpoint", overwrite=True) == b"checkpoint\n"
