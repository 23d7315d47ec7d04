"""What a good-parts network's scores for parts that it has not learned say about those parts."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from defectflow.data.examples import Example
from defectflow.evaluation.held_out import GoodScores

Logits = dict[str, float]
"""The logit of each image's score, by the image's digest."""


def good_scores(logits: Logits, examples: Sequence[Example]) -> GoodScores:
    """Return the scores of the examples that have a logit."""
    scored = [each for each in examples if each.digest in logits]
    groups = np.unique([each.group for each in scored], return_inverse=True)[1]
    return GoodScores(expit(np.array([logits[each.digest] for each in scored])), groups)


def strays(logits: Logits, examples: Sequence[Example]) -> list[Example]:
    """Return the worst image of each part that is far from all the others, the worst part first."""
    scored = sorted((each for each in examples if each.digest in logits), key=lambda each: logits[each.digest])
    marked = zip(scored, good_scores(logits, scored).strays(), strict=True)
    worst = {each.group: each for each, is_stray in marked if is_stray}
    return sorted(worst.values(), key=lambda each: -logits[each.digest])
