import numpy as np
import pytest

from benchmarks.papers.claims import Claim
from benchmarks.papers.tables import QUICK_OPTIMISER, TABLES
from defectflow.evaluation.gains import gain, precisions
from defectflow.project import Project
from defectflow.results.research import FigureDifference
from defectflow.steps.preflight import require_ablatable
from tests.making import evidence, part, write

BOX = ("spot", 10, 10, 40, 40)


def parts_in(*files):
    return [part([BOX], group=file, file=file) for file in files]


def finding(parts, count):
    """The estimates of a model that finds the box in the first `count` parts."""
    return precisions(evidence(parts, [[(*BOX, 0.9)] * (row < count) for row in range(len(parts))]), parts)


def gain_of(own_counts, other_counts, images):
    parts = parts_in(*(f"{index}.png" for index in range(images)))
    return gain(*([finding(parts, count)["map50"] for count in counts] for counts in (own_counts, other_counts)))


def test_a_steady_gain_shows_though_the_seeds_differ_by_more():
    steady = gain_of([100, 140, 180], [80, 120, 160], images=200)
    assert steady.value == pytest.approx(0.1, abs=0.01) and 0 < steady.low < steady.value < steady.high


def test_the_same_gain_cannot_be_told_if_it_varies_by_seed_or_rests_on_few_images():
    varying = gain_of([180, 140, 100], [140, 120, 100], images=200)
    assert varying.value == pytest.approx(0.1, abs=0.01) and varying.low < 0.1 - 4.3 * 0.1 / np.sqrt(3) + 0.01
    assert gain_of([8, 8, 8], [7, 7, 7], images=10).low < 0


def test_map50_is_given_by_folder_only_where_there_are_a_few():
    parts = parts_in("images/plain/1.png", "images/plain/2.png", "images/dark/1.png", "images/dark/2.png")
    figures = {key: estimate.value for key, estimate in finding(parts, 2).items()}
    assert list(figures)[3:] == ["map50 in dark", "map50 in plain"]
    assert (figures["map50 in dark"], figures["map50 in plain"]) == (0, 1)
    good_apart = [*parts[:2], part(file="images/good/1.png")]
    for plain in (parts[:2], good_apart, parts_in(*(f"lot{index}/1.png" for index in range(13)))):
        assert list(finding(plain, 1)) == ["map50", "ap75", "map50_95"]


@pytest.mark.parametrize(
    ("size", "low", "high", "expected"),
    [
        (0.05, 0.01, 0.03, "appeared"),
        (0.05, -0.01, 0.03, "did not appear"),
        (0.05, -0.01, 0.06, "could not be told"),
        (None, -0.01, 0.03, "could not be told"),
        (None, -0.05, -0.01, "did not appear"),
    ],
)
def test_a_claim_is_denied_only_if_the_interval_rules_it_out(size, low, high, expected):
    assert Claim("b", "a", size).finding(FigureDifference((low + high) / 2, low, high)) == expected


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_each_papers_table_is_accepted_and_holds_its_claims(tmp_path, table):
    write(tmp_path / "params.yaml", "model.name: welds")
    settings = [*QUICK_OPTIMISER, *table.settings]
    require_ablatable(Project.open(tmp_path, settings), table.entries, settings)
    assert all(table.entries.index(claim.over) < table.entries.index(claim.entry) for claim in table.claims)
