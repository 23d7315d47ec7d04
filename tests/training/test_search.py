import json
import re
import statistics
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defectflow.config.loading import load_params
from defectflow.config.train import TrainParams
from defectflow.errors import InputError
from defectflow.runtime import Card, Inspector
from defectflow.search.outcomes import Complete, Failed, Pruned, TunedNms
from defectflow.search.pruning import Pruner
from defectflow.search.study import Study
from defectflow.search.suppression import tune
from defectflow.training.augment import Augmenter
from defectflow.training.devices import first_free
from defectflow.training.epochs import Epoch, ValidationScores
from tests.making import part, picture, write

CURRENT = TrainParams().model_dump(mode="json")


def search(journal, *settings, seed=0, champion=None):
    return Study(journal, load_params(None, [f"search.{s}" for s in settings]).search, seed, CURRENT, champion)


def play(study, reward, count=10**6, too_slow=lambda _: False):
    asked = []
    while len(asked) < count and (proposal := study.ask()):
        asked.append(proposal.settings)
        outcome = Complete(reward(proposal.settings), 1, [], latency_ms=1, too_slow=too_slow(proposal.settings))
        study.tell(proposal.number, "run", outcome)
    return asked


def test_the_current_settings_come_first_even_outside_the_space_and_the_champions_next(tmp_path):
    space = "space={learning_rate: {low: 0.1, high: 0.2}, input_size: [96, 128], train.strides: [[8, 16], [16]]}"
    champion = CURRENT | {"learning_rate": 0.15, "zoom": 2.0}
    first, second, *drawn = play(search(tmp_path / "j", space, "trials=8", champion=champion), lambda _: 0.5)
    assert first == {"learning_rate": CURRENT["learning_rate"], "input_size": None, "strides": None}
    assert second == first | {"learning_rate": 0.15, "zoom": 2.0}
    assert len(drawn) == 6 and all(0.1 <= s["learning_rate"] <= 0.2 and s["strides"] in ([8, 16], [16]) for s in drawn)


@pytest.mark.parametrize("sampler", ["tpe", "random", "ppo"])
def test_a_killed_search_goes_on_without_repeating_a_trial(tmp_path, sampler):
    settings = (tmp_path / "j", f"sampler={sampler}", "trials=7")
    before = play(killed := search(*settings), lambda _: 0.5, 3)
    under_way = killed.ask()
    with settings[0].open("a") as journal:
        journal.write('{"half a li')
    after = play(resumed := search(*settings), lambda _: 0.5)
    assert after[0] == under_way.settings and len({json.dumps(each) for each in before + after}) == 7
    assert [trial.number for trial in resumed.trials()] == list(range(7)) and resumed.best().number == 0


def test_every_kind_of_outcome_comes_back_from_the_journal(tmp_path):
    outcomes = [
        Complete(0.5, 9, [0.2, 0.4], latency_ms=3, tuned=TunedNms({"nms": "linear"}, 0.6)),
        Complete(0.9, 9, [0.7, 0.8], latency_ms=300, too_slow=True),
        Pruned(2, [0.1]),
        Failed("It ran out of memory."),
    ]
    killed = search(tmp_path / "j")
    for outcome in outcomes:
        killed.tell(killed.ask().number, "run", outcome)
    resumed = search(tmp_path / "j")
    assert [trial.outcome for trial in resumed.trials()] == outcomes
    assert resumed.best().number == 0 and resumed.rung_scores() == [[0.2, 0.4], [0.1]]


def test_a_trial_that_keeps_killing_the_search_is_given_up(tmp_path):
    assert [search(tmp_path / "j").ask().given_up for _ in range(4)] == [False, False, False, True]


def test_a_budget_of_minutes_starts_no_trial_after_it(tmp_path):
    assert len(play(search(tmp_path / "j", "minutes=1e-9"), lambda _: 0.5)) == 1


def test_tpe_finds_what_matters_and_the_winner_keeps_the_latency_limit(tmp_path):
    study = search(tmp_path / "j", "trials=30")
    play(study, lambda s: s["zoom"], too_slow=lambda s: s["zoom"] > 1.6)
    assert 1.5 < study.best().outcome.map50 <= 1.6 < max(trial.outcome.map50 for trial in study.trials())
    assert next(iter(study.importances())) == "zoom"


@pytest.mark.parametrize("seed", [0, 1])
def test_the_ppo_controller_beats_random_choice(tmp_path, seed):
    def reward(policy):
        chosen = set(policy["randaugment_ops"] or ())
        wanted = len(chosen & {"rotate", "mosaic", "contrast"}) - len(chosen & {"solarize", "posterize", "equalize"})
        return wanted + (policy["randaugment_n"] == 2) - abs(policy["randaugment_m"] - 3) / 3

    learned = play(search(tmp_path / "j", "sampler=ppo", "trials=80", seed=seed), reward)[-25:]
    random = np.random.default_rng(0)
    names = list(Augmenter(TrainParams(randaugment_n=1)).operations)
    draws = [
        {
            "randaugment_ops": [name for name in names if random.random() < 0.5],
            "randaugment_n": random.integers(1, 4),
            "randaugment_m": random.integers(1, 11),
        }
        for _ in range(2000)
    ]
    chance = list(map(reward, draws))
    assert statistics.fmean(map(reward, learned)) > statistics.fmean(chance) + 4 * statistics.stdev(chance) / 25**0.5


def test_a_policy_names_the_operations_that_are_drawn():
    recipe = TrainParams(randaugment_n=2, randaugment_ops=("Rotate", "mosaic"))
    assert list(Augmenter(recipe).operations) == ["rotate", "mosaic"]
    assert list(Augmenter(TrainParams(randaugment_n=2, randaugment_ops=())).operations) == ["identity"]


@given(st.lists(st.floats(0, 1), min_size=5, max_size=20, unique=True))
def test_only_the_best_third_passes_a_rung(scores):
    own, *rivals = scores
    pruner = Pruner([[rival] for rival in rivals])
    assert not pruner.should_stop(Epoch(1, 0.1, 1, 0.01, {}, ValidationScores(0, 0)))
    stops = pruner.should_stop(Epoch(2, 0.2, 2, 0.01, {}, ValidationScores(own, 0)))
    assert stops == (sorted(scores, reverse=True).index(own) >= len(scores) // 3) and pruner.scores == [own]


def test_nms_is_tuned_without_running_the_network_again(tmp_path):
    calls, boxes = [], np.array([[[0, 0, 40, 40], [10, 0, 50, 40]]], np.float32)

    def network(images):
        calls.append(images)
        return boxes.copy(), np.array([[[0.9], [0.8]]], np.float32)

    write(tmp_path / "x.png", picture(0, 96, 96))
    overlapping = part([("a", *box) for box in boxes[0].tolist()], root=tmp_path, size=(96, 96))
    space = load_params(None, ["search.space={nms_iou: [0.3, 0.5, 0.7]}"]).search.space
    assert tune(Inspector(Card(("a",), 96), network), [overlapping], space) == TunedNms({"nms_iou": 0.7}, 1.0)
    assert len(calls) == 1


def test_a_gpu_has_one_trial_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    holders, seen = [], []

    def trial():
        with first_free(["a", "b"]) as index:
            holders.append(index)
            time.sleep(0.2)
            seen.append(sorted(holders))
            holders.remove(index)

    threads = [threading.Thread(target=trial) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(seen) == 4 and [0, 1] in seen and all(len(set(each)) == len(each) for each in seen)


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ("{learning_rat: [0.1]}", "Did you mean learning_rate"),
        ("{learning_rate: [0.1, 7]}", "learning_rate is '7'"),
        ("{learning_rate: 0.1}", "needs a list"),
        ("{zoom: {low: 2, high: 1}}", "low below high"),
        ("{zoom: {min: 1, high: 2}}", "zoom low"),
        ("{mosaic: {low: 0, high: 1, log: true}}", "above 0"),
        ("{box_loss: {low: 0, high: 1}}", "box_loss is 0"),
        ("{recipe: [default, ssd]}", "ssd is not one that can ship"),
        ("{seed: [1, 2]}", "seed cannot be searched"),
        ("[zoom]", "Give settings with their values"),
    ],
)
def test_a_bad_space_names_its_cause(space, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        load_params(None, [f"search.space={space}"])
