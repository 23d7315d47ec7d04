import json

import cv2
import numpy as np

from defectflow.data.spot_welds import SCENES, write_spot_welds
from tests.making import contents


def test_the_sample_repeats_and_each_scene_looks_as_it_is_named(tmp_path):
    for name in ("a", "b"):
        write_spot_welds(tmp_path / name, count=20)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    images = {s: np.array([cv2.imread(str(file)) for file in (tmp_path / "a/images" / s).iterdir()]) for s in SCENES}
    assert all(len(own) == 4 for own in images.values())
    assert 3 * images["dark"].mean() < images["plain"].mean() < images["bright"].mean() / 1.5
    assert images["rusty"][..., 2].mean() > 1.2 * images["rusty"][..., 0].mean()
    assert (images["stained"] < 80).mean() > 3 * (images["plain"] < 80).mean()


def test_each_box_lies_in_its_image_and_fits_a_dark_ring(tmp_path):
    write_spot_welds(tmp_path, count=40)
    document = json.loads((tmp_path / "annotations.json").read_bytes())
    files = {image["id"]: image["file_name"] for image in document["images"]}
    assert 0 < len({box["image_id"] for box in document["annotations"]}) < len(files)
    rings = []
    for box in document["annotations"]:
        x, y, width, height = box["bbox"]
        assert min(x, y) >= 0 and max(x + width, y + height) <= 224
        if "plain" in files[box["image_id"]]:
            grey = cv2.imread(str(tmp_path / files[box["image_id"]]), cv2.IMREAD_GRAYSCALE)
            rows, columns = np.indices(grey.shape)
            outward = np.hypot((columns - x) / width * 2 - 1, (rows - y) / height * 2 - 1)
            rings.append(grey[abs(outward - 0.85) < 0.1].mean() / grey[abs(outward - 1.2) < 0.1].mean())
    assert rings and max(rings) < 0.85
