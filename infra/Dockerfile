# One image for the MLflow and Prefect servers, the scheduled worker and Dask. Build it from the repository's root.
FROM python:3.11-slim

WORKDIR /opt/defectflow
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY flows flows
RUN pip install --no-cache-dir --constraint constraints.txt '.[server]' \
    && useradd --uid 1000 --create-home defectflow
COPY infra/mlflow-server.sh /usr/local/bin/

USER 1000
WORKDIR /home/defectflow
# A named volume takes the owner of the folder that it is mounted on.
RUN mkdir -p .cache
CMD ["defectflow", "--help"]
