# Airflow on PostgreSQL, a standalone Spark cluster and, with the profile s3, an S3 server.
#   python3 scripts/compose_secrets.py [--s3] && docker compose up --build
name: layoutflow

x-image: &image
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - shared:/shared
    - ./dags:/opt/dags:ro

x-health: &health
  interval: 10s
  timeout: 30s
  retries: 6
  start_period: 60s

x-airflow-environment: &airflow-environment
  AIRFLOW_HOME: /shared/airflow
  AIRFLOW__CORE__DAGS_FOLDER: /opt/dags
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__EXECUTOR: LocalExecutor
  AIRFLOW__CORE__PARALLELISM: "4"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api:8080/execution/
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run scripts/compose_secrets.py}
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /shared/airflow/passwords.json
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run scripts/compose_secrets.py}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql://airflow:${POSTGRES_PASSWORD:?run scripts/compose_secrets.py}@postgres:5432/airflow
  AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES: "1"
  AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK: "true"
  AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_SERVER_HOST: 127.0.0.1
  AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_SERVER_PORT: "8974"
  AIRFLOW_CONN_CLUSTER: '{"conn_type": "spark", "host": "spark://spark-master:7077"}'
  AIRFLOW_CONN_S3: >-
    {"conn_type": "aws", "login": "${S3_ACCESS_KEY:?run scripts/compose_secrets.py}",
    "password": "${S3_SECRET_KEY:?run scripts/compose_secrets.py}",
    "extra": {"endpoint_url": "http://s3:8333", "region_name": "us-east-1"}}
  AWS_EC2_METADATA_DISABLED: "true"
  LAYOUTFLOW_SPARK_CONNECTION: cluster
  LAYOUTFLOW_STORAGE_CONNECTION: s3
  LAYOUTFLOW_DATA: ${LAYOUTFLOW_ROOT:-/shared}/data
  LAYOUTFLOW_WAREHOUSE: ${LAYOUTFLOW_ROOT:-/shared}/warehouse
  LAYOUTFLOW_CACHE: /shared/cache

x-airflow: &airflow
  <<: *image
  environment: *airflow-environment
  depends_on:
    airflow-database: {condition: service_completed_successfully}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -h, 0.0.0.0, -p, "5432"]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_DB: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run scripts/compose_secrets.py}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, airflow]

  s3:
    image: chrislusf/seaweedfs:4.18
    profiles: [s3]
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay within the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.port=9333
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -master.volumePreallocate=false
      - -volume.port=8380
      - -volume.max=100
      - -filer.port=8888
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run scripts/compose_secrets.py}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run scripts/compose_secrets.py}
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  spark-master:
    <<: *image
    command: [spark-class, org.apache.spark.deploy.master.Master, --host, spark-master, --port, "7077", --webui-port, "8090"]
    environment:
      # One core for each job leaves room for the DAGs' parallel tasks. A pipeline asks for more with spark.cores.max.
      SPARK_MASTER_OPTS: -Dspark.deploy.defaultCores=1 -Dspark.master.rest.enabled=false
    ports: ["127.0.0.1:8090:8090"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, -o, /dev/null, "http://spark-master:8090/json/"]

  spark-worker:
    <<: *image
    command: [spark-class, org.apache.spark.deploy.worker.Worker, --webui-port, "8091", "spark://spark-master:7077"]
    environment:
      SPARK_WORKER_CORES: "2"
      SPARK_WORKER_MEMORY: 2g
      SPARK_WORKER_DIR: /shared/spark-work
      SPARK_WORKER_OPTS: -Dspark.worker.cleanup.enabled=true -Dspark.worker.cleanup.appDataTtl=86400
    deploy: {replicas: 2}
    depends_on:
      spark-master: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:8091/json/"]

  samples:
    <<: *airflow
    restart: "no"
    command: [python, /opt/scripts/compose_samples.py]
    depends_on:
      s3: {condition: service_healthy, required: false}

  airflow-database:
    <<: *airflow
    restart: "no"
    command: [airflow, db, migrate]
    depends_on:
      postgres: {condition: service_healthy}

  airflow-api:
    <<: *airflow
    command: [airflow, api-server, --host, 0.0.0.0, --port, "8080"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:8080/api/v2/version"]

  airflow-dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *health
      interval: 60s
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob]

  # Tasks, and so Spark's drivers, run here. The API server reads their logs from the shared volume.
  airflow-scheduler:
    <<: *airflow
    command: [airflow, scheduler, --skip-serve-logs]
    environment:
      <<: *airflow-environment
      SPARK_LOCAL_HOSTNAME: airflow-scheduler
    depends_on:
      airflow-api: {condition: service_healthy}
      spark-worker: {condition: service_healthy}
      samples: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:8974/health"]

volumes:
  postgres:
  s3:
  shared:
