import pytest

from defectflow.data import validation
from defectflow.data.schemas import BOXES, IMAGES, SchemaError, Stage
from defectflow.data.splits.groups import group_images
from defectflow.data.tables import read_tables
from tests.making import picture, plenty, read, write, write_dataset


@pytest.fixture
def root(tmp_path):
    return write_dataset(tmp_path / "data", plenty())


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda images: images.drop(columns="bits"), "bits is missing"),
        (lambda images: images.assign(colour=1), "colour is not declared"),
        (lambda images: images.assign(defective=True), "defective is not declared"),
        (lambda images: images.assign(width=images.width / 2), "width does not hold int"),
        (lambda images: images.assign(rival=images.width.astype(object)), "rival does not hold str"),
        (lambda images: images.assign(digest=images.digest.shift()), "digest has empty cells"),
    ],
)
def test_a_table_that_departs_from_its_schema_is_refused(root, change, fault):
    images = read_tables(root, None).images
    IMAGES.check(images, Stage.READ)
    with pytest.raises(SchemaError, match=fault):
        IMAGES.check(change(images), Stage.READ)


def test_a_row_must_have_the_declared_columns():
    with pytest.raises(SchemaError, match="x0"):
        BOXES.build([{"image": 0}])


def test_validation_holds_a_stage_to_its_columns(root, monkeypatch):
    def leave_a_column(tables, group_by):
        group_images(tables, group_by)
        tables.boxes["area"] = 1.0

    monkeypatch.setattr(validation, "group_images", leave_a_column)
    with pytest.raises(SchemaError, match="boxes table after the stage GROUP, area is not declared"):
        read(root)


def test_tables_without_a_box_or_a_readable_image_keep_their_types(tmp_path):
    write(tmp_path / "cut.png", b"\x89PNG")
    assert read(tmp_path).summary().images == 0
    write(tmp_path / "whole.png", picture(0))
    assert read(tmp_path).summary().left_out == {"unlabelled": 1}
