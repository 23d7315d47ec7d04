"""Giving each image its split. A group lives in one split, and only `resplit` ever moves an image."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from defectflow.config.data import DataParams
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.formats.paths import SPLITS
from defectflow.data.schemas import IMAGES
from defectflow.data.splits.ledger import Ledger
from defectflow.data.tables import Tables
from defectflow.results.data import Finding

REGROUPED = "regrouped"
FEW_DEFECTIVE = 10
"""Under this many defective groups, a model can only be learned from the good parts."""
_MANY_GOOD = 30

_RANKS = {split: rank for rank, split in enumerate(SPLITS)}
_LEAK = Rule(
    "split-leak",
    "warning",
    "leaks_to",
    "Left out of {home}: it is a copy of {leaks_to}, or shows the same part, and that one is in {winner}. "
    "'defectflow resplit' would use both.",
)
_SURPLUS = Rule("duplicate-image", "info", "twin", "It is identical to {twin}, which is used in its place.")


def split_images(tables: Tables, params: DataParams, ledger: Ledger) -> None:
    """Add `home`, the split that an image belongs to for good, and `split`, which is empty if it is left out.

    An image that was handed out because of what a model made of it would bias the test, so it never goes there.
    """
    images = tables.images
    usable = images[images.reason.isna()]
    if ledger.overrules_declared and usable.declared.notna().any():
        message = "The splits that the data declares are not used. 'defectflow resplit --keep-declared' restores them."
        tables.findings.append(Finding("splits-overruled", "info", None, message))
        usable = usable.assign(declared=None)
    is_biased = usable.role.notna() & usable.role.ne("random")
    usable = usable.assign(declared=usable.declared.mask(is_biased))
    missing = [split for split in SPLITS[1:] if not usable.declared.eq(split).any()]
    remembered = ledger.recall(usable, "home")
    # A missing split is made from training, so those images are as free as undeclared ones.
    carved = usable.declared.eq("train") & bool(missing)
    fixed = usable.declared.mask(carved)
    was_validated = remembered.eq("val") & ledger.recall(usable, "used").eq(True)
    fixed = fixed.mask(is_biased, "train").mask(is_biased & was_validated, "val")
    remembered = remembered.mask(carved & ~remembered.isin(["train", *missing]), np.nan)
    rank = fixed.where(fixed.notna(), remembered).map(_RANKS).astype(float)
    of_group = rank.groupby(usable.group).transform("max")
    # A declared split takes in no image from training. That one stays, and is left out as a leak.
    is_closed = carved & of_group.notna() & ~of_group.isin([_RANKS[split] for split in missing])
    rank = rank.fillna(of_group.mask(is_closed, _RANKS["train"]))

    for_test = _scarce_defects(usable, rank) & (~carved | ("test" in missing))
    rank = rank.mask(for_test, _RANKS["test"])

    strata = _strata(tables, usable)
    for is_carved, pool in usable[fixed.isna()].groupby(carved.groupby(usable.group).transform("any")):
        closed = [is_carved and split != "train" and split not in missing for split in SPLITS]
        shares = np.where(closed, 0, params.split)
        groups = rank[pool.index].groupby(pool.group).max()
        if ledger.former:
            groups = groups[_most_seen_first(pool, ledger.former)]
        dealt = pd.concat([_deal(ranks, shares / shares.sum()) for _, ranks in groups.groupby(strata)])
        rank = rank.fillna(pool.group.map(dealt))

    is_free = is_biased & (ledger.recall(usable, "used").ne(True) | bool(ledger.former))
    rank = rank.mask(_wanted_for_validation(usable, rank, is_free, params.split), _RANKS["val"])
    homes = rank.map(dict(enumerate(SPLITS))).astype(object)
    IMAGES.add(images, "home", homes.reindex(images.index).fillna(ledger.recall(images, "home")))
    _leave_out_surplus(tables, usable.assign(home=homes, rank=rank))
    IMAGES.add(images, "split", images.home.where(images.reason.isna()))
    if not ledger.former:
        _check_settings(tables, params, ledger)


def _scarce_defects(usable: pd.DataFrame, rank: "pd.Series[float]") -> "pd.Series[bool]":
    """Mark the new images of defective groups while those are too few to learn from. Then the test needs them all."""
    defective = usable.defective.groupby(usable.group).transform("any")
    are_scarce = (
        usable.group[defective].nunique() < FEW_DEFECTIVE
        and usable.group[~defective].nunique() >= _MANY_GOOD
        and not rank[defective].lt(_RANKS["test"]).any()
    )
    return defective & rank.isna() & are_scarce


def _wanted_for_validation(
    usable: pd.DataFrame, rank: "pd.Series[float]", is_free: "pd.Series[bool]", ratio: Sequence[float]
) -> "pd.Series[bool]":
    """Mark some of the free images if they bring training enough defects for a detector, and validation has none."""
    defective = usable[usable.defective & rank.lt(_RANKS["test"])]
    learned = set(defective.group)
    if len(learned) < FEW_DEFECTIVE or rank[defective.index].eq(_RANKS["val"]).any():
        return pd.Series(False, usable.index)
    free = sorted(learned - set(usable.group[~is_free]))
    return usable.group.isin(free[: math.ceil(len(learned) * ratio[1] / (ratio[0] + ratio[1]))])


def _most_seen_first(images: pd.DataFrame, former: Ledger) -> "pd.Index[str]":
    """Order the groups so that the new test split gets those that no model has learned from, for the gate's sake."""
    ranks = former.recall(images, "home").map(_RANKS).astype(float).fillna(_RANKS["test"])
    return ranks.groupby(images.group).min().sort_values(kind="stable").index


def _check_settings(tables: Tables, params: DataParams, ledger: Ledger) -> None:
    """Name `resplit` where a setting has changed that the remembered splits cannot follow."""
    images = tables.images
    leaks = images[images.reason.eq(_LEAK.name) & images.part.notna()]
    lost = ledger.recall(leaks, "used").eq(True) & ledger.recall(leaks, "part").ne(leaks.part)
    if lost.any():
        message = (
            "data.group_by now joins images that are in different splits, which would leave {lost} of {images} "
            "unused. Put the setting into params.yaml, and run 'defectflow resplit'."
        )
        totals = pd.DataFrame([{"lost": lost.sum(), "images": len(images), "share": lost.sum() / len(images)}])
        apply_rules(totals, [Rule(REGROUPED, "error", "share", message, high=params.max_set_aside)], tables.findings)
    if ledger.settings and not np.allclose(_shares(ledger.settings.split), _shares(params.split)):
        message = "data.split has changed, which affects only new images. 'defectflow resplit' applies it to all."
        tables.findings.append(Finding("split-ratio", "warning", None, message))


def _shares(ratio: Sequence[float]) -> list[float]:
    return [weight / sum(ratio) for weight in ratio]


def _strata(tables: Tables, usable: pd.DataFrame) -> "pd.Series[str]":
    """Each group's rarest class, or "" for a group that has none. A class without its box counts apart."""
    unboxed = tables.tags.assign(name=tables.tags["name"] + " without a box")
    labels = pd.concat([tables.boxes[["image", "name"]], unboxed[["image", "name"]]], ignore_index=True)
    present = (
        labels.assign(group=labels.image.map(usable.group)).dropna(subset="group").drop_duplicates(["group", "name"])
    )
    present = present.assign(count=present.groupby("name").group.transform("size"))
    rarest = present.sort_values(["count", "name"]).groupby("group")["name"].first()
    return rarest.astype(object).reindex(usable.group.unique(), fill_value="")


def _deal(ranks: "pd.Series[float]", shares: np.ndarray) -> "pd.Series[float]":
    """Deal one stratum's new groups to the splits that are short of their share.

    Groups are named by a digest, so their sorted order is as good as a shuffle and needs no seed.
    """
    new = ranks.index[ranks.isna()]
    short = (shares * len(ranks) - np.bincount(ranks.dropna().astype(int), minlength=3)).clip(min=0)
    places = (np.arange(len(new)) + 0.5) / max(len(new), 1) * short.sum()
    return pd.Series(np.searchsorted(short.cumsum(), places), new, dtype=float)


def _leave_out_surplus(tables: Tables, usable: pd.DataFrame) -> None:
    usable = usable.assign(boxes=tables.boxes.image.value_counts().reindex(usable.index, fill_value=0))
    ranked = usable.sort_values(["rank", "boxes"], ascending=False, kind="stable")
    best = ranked.groupby("group", sort=False)[["file", "home"]].transform("first")
    twin = ranked.groupby("digest", sort=False).file.transform("first")
    leaks = ranked.home != best.home
    measured = ranked.assign(
        leaks_to=best.file.where(leaks), winner=best.home, twin=twin.where(twin != ranked.file)
    ).sort_index()
    broken = apply_rules(measured, [_LEAK, _SURPLUS], tables.findings)
    for rule in (_SURPLUS, _LEAK):
        tables.images.loc[broken.index[broken[rule.name]], "reason"] = rule.name
