from dataclasses import replace
from pathlib import Path

import pytest

from defectflow.runtime import Card
from tests.cli.commands import defectflow
from tests.cli.conftest import HOSTILE
from tests.making import picture, write
from tests.runtime.small_model import write_small_model


@pytest.fixture
def line(tmp_path):
    model = write_small_model(tmp_path / "model")
    replace(Card.load(model), classes=(HOSTILE,), threshold=0.25).save(model)
    for seed in range(8):
        write(tmp_path / f"photos/<b>{seed}.png", picture(seed))
    return tmp_path


def test_the_suggestions_in_a_browser(line, page):
    result = defectflow(line, "suggest", "model", "photos", "out", "--count", 5, "--format", "CVAT", "--json").json
    assert (result["format"], result["images"]) == ("cvat", 8)
    assert (line / "out/annotations.xml").is_file()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((line / Path(result["page"])).as_uri())
    assert page.inner_text("h1") == "5 images to label"
    assert page.locator("#hard figcaption").all_inner_texts() == [
        "\n".join([pick["file"], *pick["reasons"]]) for pick in result["picks"][:4]
    ]
    assert HOSTILE in page.inner_text("#hard")
    assert page.evaluate("document.images.length == 5 && [...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("photos", "photos", "out"), "photos is not a model folder"),
        (("model", "nowhere", "out"), "nowhere does not exist"),
        (("model", "photos", "photos"), "photos exists and is not an empty folder"),
    ],
)
def test_a_wrong_folder_is_named_and_nothing_is_written(line, arguments, cause):
    assert cause in defectflow(line, "suggest", *arguments, code=2).err
    assert sorted(entry.name for entry in line.iterdir()) == ["model", "photos"]
