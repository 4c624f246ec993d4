# One image for Airflow and Spark, so that the driver and the executors have the same Java, Python and Spark.
FROM python:3.14-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl openjdk-25-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/layoutflow
COPY pyproject.toml README.md LICENSE ./
COPY layoutflow layoutflow
COPY plugins plugins
COPY spark_jobs spark_jobs
RUN pip install --no-cache-dir ".[postgres]"
COPY scripts/compose_samples.py /opt/scripts/

RUN useradd --create-home layoutflow && install -d -o layoutflow /shared
USER layoutflow
WORKDIR /shared
ENV LC_ALL=C.UTF-8
