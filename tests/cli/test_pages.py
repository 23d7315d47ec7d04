import subprocess
from pathlib import Path

import httpx
import pytest

from tests.cli.commands import COMMAND, free_port
from tests.cli.conftest import HOSTILE


def test_the_report_in_a_browser(first_run, page):
    result, requests = first_run[1], []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(result["report"]).as_uri())
    assert page.inner_text("h1") == "Promoted: version 1 is the new champion"
    assert f"{result['test']['accuracy']:.1%}" in page.inner_text(".tiles")
    assert page.locator("#checks tr").count() == len(result["checks"])
    assert "Good part" in page.inner_text("#confusion") and "Glare" in page.inner_text("#robustness")
    assert result["dataset"] in page.inner_text("#lineage") and "has been used once" in page.inner_text("body")

    assert HOSTILE in page.inner_text("#classes") and page.locator("img[src=x], figcaption b").count() == 0
    assert page.evaluate("document.images.length >= 4 && [...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_ui_serves_both_tools_and_stops_them(project):
    mlflow, prefect = free_port(), free_port()
    command = [*COMMAND, "ui", "--mlflow-port", str(mlflow), "--prefect-port", str(prefect)]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as ui:
        try:
            assert {ui.stdout.readline().split(":")[0] for _ in range(2)} == {"MLflow", "Prefect"}
            models = httpx.get(f"http://127.0.0.1:{mlflow}/api/2.0/mlflow/registered-models/search", timeout=90).json()
            flows = httpx.post(f"http://127.0.0.1:{prefect}/api/flows/filter", timeout=90).json()
            assert (models["registered_models"][0]["name"], flows[0]["name"]) == ("welds", "defectflow-run")
            assert all(
                "<html" in httpx.get(f"http://127.0.0.1:{p}/", follow_redirects=True).text for p in (mlflow, prefect)
            )
        finally:
            ui.terminate()
    for port in (mlflow, prefect):
        with pytest.raises(httpx.ConnectError):
            httpx.get(f"http://127.0.0.1:{port}/")
