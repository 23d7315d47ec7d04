import re

import pytest

from tests.cli.commands import COMMAND, background, free_port, wait_until


@pytest.mark.slow
def test_mlflows_pages_open_and_stay_in_the_view_for_model_training(project, page, tmp_path):
    log = tmp_path / "ui.log"
    command = [*COMMAND, "ui", "--mlflow-port", free_port(), "--prefect-port", free_port()]
    page.route(re.compile(r"^(?!http://127\.0\.0\.1)"), lambda route: route.abort())
    page.set_default_timeout(120_000)
    with background(command, project, log) as ui:
        try:
            page.goto(wait_until(lambda: re.search(r"MLflow: (\S+)\n", log.read_text()))[1])
            page.get_by_text("welds-v1-promoted").first.click()
            page.get_by_text("welds, version 1: promoted.").first.wait_for()
            assert "Model registry" in page.inner_text("body") and "Evaluations" not in page.inner_text("body")
        finally:
            ui.terminate()
            ui.wait(60)
