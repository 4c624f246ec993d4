"""Hive's own metastore server, from Spark's jars, on the stack's PostgreSQL."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
from py4j.protocol import Py4JError

from layoutflow.stores.s3.store import S3
from layoutflow.submit import jars
from layoutflow.submit.jvm import java_binary
from layoutflow.submit.spark_install import spark_home
from tests.production.environment import temporary_environment
from tests.production.stack import HOST, QUICK_JVM

JDBC_DRIVER = "org.postgresql:postgresql:42.7.7"


@contextmanager
def jvm_with_s3(stack, extra_jars):
    """A bare JVM with Spark's jars, and the Hadoop settings that a job would have."""
    libraries = [
        spark_home() / "jars" / "*",
        *jars.resolve_jars(S3().spark_packages(jars.hadoop_version())),
        *extra_jars,
    ]
    with temporary_environment(stack.s3_variables()), open(stack.folder / "jvm.log", "a") as log:
        settings = {key.removeprefix("spark.hadoop."): value for key, value in S3().spark_conf("s3://").items()}
        port, process = launch_gateway(
            jarpath=str(next((spark_home() / "jars").glob("py4j-*"))),
            classpath=os.pathsep.join(map(str, libraries)),
            javaopts=QUICK_JVM.split(),
            java_path=str(java_binary()),
            redirect_stdout=log,
            redirect_stderr=subprocess.DEVNULL,
            die_on_exit=True,
            cwd=stack.folder,
            return_proc=True,
        )
    gateway = JavaGateway(
        gateway_parameters=GatewayParameters(port=port, auto_convert=True, enable_memory_management=False)
    )
    try:
        yield gateway.jvm, settings
    finally:
        gateway.close()
        process.kill()
        process.wait()


@contextmanager
def metastore_server(stack):
    stack.start("postgres")
    stack.sql("airflow", "CREATE DATABASE metastore")
    stack.sql("airflow", "ALTER DATABASE metastore SET lock_timeout = '5s'")
    with jvm_with_s3(stack, jars.resolve_jars([JDBC_DRIVER])) as (jvm, settings):
        settings |= {
            "javax.jdo.option.ConnectionURL": f"jdbc:postgresql://{HOST}:{stack.ports[5432]}/metastore",
            "javax.jdo.option.ConnectionDriverName": "org.postgresql.Driver",
            "javax.jdo.option.ConnectionUserName": "airflow",
            "javax.jdo.option.ConnectionPassword": stack.secrets["POSTGRES_PASSWORD"],
            "hive.metastore.warehouse.dir": str(stack.folder / "hive"),
            # Spark ships no schema scripts. Adding constraints on the way would wait for the server's own locks.
            "datanucleus.schema.autoCreateTables": "true",
            "datanucleus.schema.autoCreateColumns": "true",
            "hive.metastore.schema.verification": "false",
            "hive.hmshandler.retry.attempts": "1",
            "hive.metastore.try.direct.sql": "false",
        }
        hive, thrift = jvm.org.apache.hadoop.hive, jvm.org.apache.thrift
        conf = hive.conf.HiveConf()
        for key, value in settings.items():
            conf.set(key, value)
        handler = hive.metastore.RetryingHMSHandler.getProxy(
            conf, hive.metastore.HiveMetaStore.HMSHandler("tests", conf, False), False
        )
        # HiveMetaStore's own main method listens on every interface.
        listener = thrift.transport.TServerSocket(jvm.java.net.InetSocketAddress(HOST, stack.ports[9083]))
        options = thrift.server.TThreadPoolServer.Args(listener).processor(
            hive.metastore.TSetIpAddressProcessor(handler)
        )
        server = thrift.server.TThreadPoolServer(options)

        def serve():
            with suppress(Py4JError):
                server.serve()

        threading.Thread(target=serve, daemon=True).start()
        try:
            yield SimpleNamespace(uri=f"thrift://{HOST}:{stack.ports[9083]}", handler=handler)
        finally:
            server.stop()
