"""Giving each image its split. A group lives in one split, and no image is ever moved."""

import numpy as np
import pandas as pd

from defectflow.data.formats.paths import SPLITS
from defectflow.data.ledger import Ledger
from defectflow.data.rules import Rule, judge
from defectflow.data.tables import Tables

_RANKS = {split: rank for rank, split in enumerate(SPLITS)}
_LEAK = Rule(
    "split-leak",
    "warning",
    "leaks_to",
    "Left out of {home}: it is a copy of {leaks_to}, or shows the same part, and that one is in {winner}.",
)
_SURPLUS = Rule("duplicate-image", "info", "twin", "It is identical to {twin}, which is used in its place.")


def split_images(tables: Tables, ratio: tuple[float, float, float], ledger: Ledger) -> None:
    """Add `home`, the split that an image belongs to for good, and `split`, which is empty if it is left out."""
    images = tables.images
    usable = images[images.reason.isna()]
    missing = [split for split in SPLITS[1:] if split not in set(usable.declared)]
    remembered = ledger.recall(usable, "home")
    # A missing split is made from training, so those images are as free as undeclared ones.
    carved = usable.declared.eq("train") & bool(missing)
    fixed = usable.declared.mask(carved)
    remembered = remembered.mask(carved & ~remembered.isin(["train", *missing]), np.nan)
    rank = fixed.where(fixed.notna(), remembered).map(_RANKS).astype(float)
    rank = rank.fillna(rank.groupby(usable.group).transform("max"))

    strata = _strata(tables, usable)
    for is_carved, pool in usable[fixed.isna()].groupby(carved.groupby(usable.group).transform("any")):
        closed = [is_carved and split != "train" and split not in missing for split in SPLITS]
        shares = np.where(closed, 0, ratio)
        groups = rank[pool.index].groupby(pool.group).max()
        dealt = pd.concat([_deal(ranks, shares / shares.sum()) for _, ranks in groups.groupby(strata)])
        rank = rank.fillna(pool.group.map(dealt))

    homes = rank.map(dict(enumerate(SPLITS))).astype(object)
    images["home"] = homes.reindex(images.index).fillna(ledger.recall(images, "home"))
    _leave_out_surplus(tables, usable.assign(home=homes, rank=rank))
    images["split"] = images.home.where(images.reason.isna())


def _strata(tables: Tables, usable: pd.DataFrame) -> "pd.Series[str]":
    """Each group's rarest class, or "" for a group without boxes."""
    boxes = tables.boxes.assign(group=tables.boxes.image.map(usable.group)).dropna(subset="group")
    present = boxes.drop_duplicates(["group", "name"])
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
    best = ranked.groupby("group")[["file", "home"]].transform("first")
    twin = ranked.groupby("digest").file.transform("first")
    leaks = ranked.home != best.home
    measured = ranked.assign(
        leaks_to=best.file.where(leaks), winner=best.home, twin=twin.where(twin != ranked.file)
    ).sort_index()
    broken = judge(measured, [_LEAK, _SURPLUS], tables.findings)
    for rule in (_SURPLUS, _LEAK):
        tables.images.loc[broken.index[broken[rule.name]], "reason"] = rule.name
