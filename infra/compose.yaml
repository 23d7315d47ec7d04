# The team stack. Copy example.env to .env first; docs/team.md has the steps.
name: defectflow

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]

x-defectflow: &defectflow
  <<: *service
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  user: "1000"

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?}
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-client: &client
  <<: *s3
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?}

services:
  postgres:
    <<: *service
    image: postgres:15
    user: postgres
    environment:
      POSTGRES_USER: defectflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=defectflow]
      interval: 5s

  s3:
    <<: *service
    image: chrislusf/seaweedfs:4.18
    user: "1000"
    entrypoint: [weed]
    # Only the S3 port asks for keys, so the others stay on the container's own loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=1000
      - -volume.preStopSeconds=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=8333
      - -s3.port.iceberg=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]

  bucket:
    <<: *defectflow
    restart: on-failure
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "defectflow" not in [bucket["Name"] for bucket in s3.list_buckets().get("Buckets", [])]:
            s3.create_bucket(Bucket="defectflow")
    environment: *s3
    depends_on: [s3]

  mlflow:
    <<: *defectflow
    command: [mlflow-server.sh, --host=0.0.0.0, --port=5000, --workers=1, "--artifacts-destination=s3://defectflow/mlflow"]
    environment:
      <<: *s3
      AWS_MAX_ATTEMPTS: "2"
      AWS_REQUEST_CHECKSUM_CALCULATION: when_required
      AWS_RESPONSE_CHECKSUM_VALIDATION: when_required
      DO_NOT_TRACK: "1"
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?}
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://defectflow:${POSTGRES_PASSWORD:?}@postgres:5432/mlflow
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*,${MLFLOW_PROXY_HOST:-localhost}
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: https://${MLFLOW_PROXY_HOST:-localhost}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 2m

  prefect:
    <<: *defectflow
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://defectflow:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 2m

  worker:
    <<: *defectflow
    hostname: worker # by which it knows the runs that it left behind when it was killed
    command: [defectflow, schedule, "--cron=${CRON:-0 2 * * *}", "--timezone=${TZ:-UTC}"]
    working_dir: /project
    shm_size: 2gb
    environment:
      <<: *client
      DEFECTFLOW_WEBHOOK_URL: ${DEFECTFLOW_WEBHOOK_URL:-}
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?}
    volumes: ["${PROJECT:?}:/project", "cache:/home/defectflow/.cache"]
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}

  # Dask asks no password of whoever reaches it, so it has no port outside the stack's own network.
  dask-scheduler:
    <<: *defectflow
    profiles: [dask]
    command: [dask, scheduler, --host=dask-scheduler, --port=8786, --no-dashboard]

  dask-worker:
    <<: *defectflow
    profiles: [dask]
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads=1, --no-nanny, --no-dashboard]
    shm_size: 2gb
    environment: *client
    volumes: ["cache:/home/defectflow/.cache"]
    depends_on: [dask-scheduler]

volumes:
  postgres:
  objects:
  cache:
