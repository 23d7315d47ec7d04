"""The operator's page, in a real browser."""

import signal
from urllib.parse import quote

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from defectflow.files import staged
from tests.cli.commands import free_port
from tests.runtime.small_model import BRIGHT, DARK
from tests.serving.running import CLASS, MODEL, TOKEN, served, write_marked_up_model

FILE = "<script>alert(2)</script>&amp;'产线'.png"
PART = '"><svg onload=alert(3)>'
WIDE = cv2.imencode(".png", np.full((32, 64), 250, np.uint8))[1].tobytes()
"""The model halves it, so its box is the top left 16 × 16 pixels."""
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
expect.set_options(timeout=20_000)


@pytest.fixture
def page(page):
    """It fails the test on an error in the script, or if the script of a name runs."""
    incidents = []
    page.on("pageerror", lambda error: incidents.append(error))
    page.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.dismiss()))
    yield page
    assert incidents == []


def test_a_shift_from_the_token_to_a_lost_server(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    with served(tmp_path, token=TOKEN) as server:
        server.client.post("/predict", content=DARK)
        page.goto(server.address)
        page.fill("#token", "b" * 20)
        page.press("#token", "Enter")
        expect(page.locator("#token-problem")).to_have_text("That token is wrong.")
        assert "welds" not in page.content() and "OK" not in page.inner_text("body")
        page.fill("#token", TOKEN)
        page.press("#token", "Enter")
        expect(page.locator("#last .word")).to_have_text("✓ OK")
        assert page.locator("#last .word").bounding_box()["height"] > 100
        assert page.inner_text("#model") == f"{MODEL}, version 1"

        server.client.post("/predict", params={"file": FILE, "part_id": PART, "station": MODEL}, content=WIDE)
        expect(page.locator("#last .word")).to_have_text("✕ NG")
        assert page.locator("#last dd").all_inner_texts()[:3] == [PART, MODEL, FILE]
        assert page.inner_text("#last li") == page.text_content("#last .box") == f"{CLASS} 0.98"
        picture = page.locator("#last img").bounding_box()
        quarter = picture | {"width": picture["width"] / 4, "height": picture["width"] / 4}
        assert page.locator("#last .box").bounding_box() == pytest.approx(quarter, abs=1)
        page.wait_for_function("() => document.querySelector('#last img').naturalWidth === 64")

        page.evaluate(DROP, [FILE, list(BRIGHT[:50])])
        expect(page.locator("#dropped")).to_contain_text("! ERROR")
        expect(page.locator("#last")).to_contain_text("No picture")
        expect(page.locator("#counts dd:not(.quiet)")).to_have_text(["3", "1", "1", "0", "1"])
        assert FILE in page.text_content("#dropped")
        page.locator("#rejects .card").nth(1).click()
        expect(page.locator("#earlier")).to_contain_text(PART)
        assert page.locator("body script, svg, img[src=x], #model b").count() == 0

        server.process.kill()
        expect(page.locator("#lost")).to_contain_text("NO CONNECTION", use_inner_text=True)
        expect(page.locator("#lost")).to_be_visible()
        assert "ERROR" not in page.inner_text("body") and page.title().startswith("NO CONNECTION")
    assert all(url.removeprefix("blob:").startswith(f"{server.address}/") for url in requests)


@pytest.mark.slow
def test_it_notices_a_server_that_hangs_and_finds_one_that_was_started_again(page, tmp_path):
    port = free_port()
    with served(tmp_path, token=TOKEN, port=port) as server:
        server.client.post("/predict", content=DARK)
        page.goto(f"{server.address}/#token={quote(TOKEN, safe='+/=')}")
        expect(page.locator("#last .word")).to_be_visible()
        assert page.url == f"{server.address}/"
        page.reload()
        expect(page.locator("#last .word")).to_be_visible()
        server.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#lost")).to_be_visible(timeout=8000)
    with served(tmp_path, token=TOKEN, port=port) as server:
        expect(page.locator("#last .word")).to_have_text("Waiting")
        page.set_input_files("#photo", {"name": "a.png", "mimeType": "image/png", "buffer": BRIGHT})
        expect(page.locator("#last .word")).to_have_text("✕ NG")
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.click("#forget")
        expect(page.locator("#token")).to_be_visible()


@pytest.mark.slow
def test_it_follows_the_model_and_greys_a_verdict_that_has_stood_for_long(page, tmp_path):
    with served(tmp_path) as server:
        page.goto(server.address)
        with staged(tmp_path / "model") as draft:
            write_marked_up_model(draft, lineage={"name": "welds", "version": 2}, review_from=0.3)
        expect(page.locator("#model")).to_have_text("welds, version 2")
        server.client.post("/predict", content=DARK)
        expect(page.locator("#last .word")).to_have_text("? REVIEW")
        (tmp_path / "model/card.json").write_text("{}")
        expect(page.locator("#warnings")).to_contain_text("No new model can be loaded")

        page.route("**/state", lambda route: route.fulfill(json=route.fetch().json() | {"idle_seconds": 200}))
        expect(page.locator("#last.idle .meaning")).to_have_text("No part for 3 min")
        page.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
def test_a_slow_picture_holds_up_no_verdict_and_is_never_shown_with_another(page, tmp_path):
    with served(tmp_path) as server:
        server.client.post("/predict", content=DARK)
        page.goto(server.address)
        expect(page.locator("#last img")).to_be_visible()
        held_up = []
        page.route("**/pictures/*", lambda route: held_up.append(route))
        for image, word in [(BRIGHT, "✕ NG"), (DARK, "✓ OK")]:
            server.client.post("/predict", content=image)
            expect(page.locator("#last .word")).to_have_text(word, timeout=5000)
        (only,) = held_up
        only.continue_()
        expect(page.locator("#rejects img")).to_be_visible()
        assert page.locator("#last img").count() == 0


@pytest.mark.slow
def test_another_sites_page_cannot_send_a_part(page, tmp_path):
    with served(tmp_path) as server:
        page.goto(server.address.replace("127.0.0.1", "localhost") + "/health")
        page.evaluate("url => fetch(url, { method: 'POST', mode: 'no-cors' })", f"{server.address}/predict")
        assert 'status="403"} 1.0' in server.client.get("/metrics").text
        assert server.client.get("/page/state").json()["last"] is None
