import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import settings

import defectflow  # noqa: F401  (switches telemetry off before any library is imported)

os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["DEFECTFLOW_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def datasets():
    """The folder of real datasets, which are not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "datasets"
    folder = Path(os.environ.get("DEFECTFLOW_DATASETS", default))
    if not folder.is_dir():
        pytest.skip("needs the real datasets: set DEFECTFLOW_DATASETS to their folder")
    return folder


@pytest.fixture
def webhook():
    """Its URL and what it has received. It fails the first time."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if received[1:] else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-path", received
        server.shutdown()
