"""The rules on verdicts without boxes: those of folders, and the tags that label files give a whole image."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import pandas as pd

from defectflow.config.data import DataParams
from defectflow.config.loading import as_yaml
from defectflow.data.checks.rules import Rule, apply_rules
from defectflow.data.folders import FolderLabel, Sorting, is_folder, read_folders
from defectflow.data.formats.entry import fold
from defectflow.data.handout.items import IMAGES_FOLDER
from defectflow.data.schemas import IMAGES, TAGS
from defectflow.data.tables import Tables
from defectflow.data.verdicts import defect_named, verdict_named
from defectflow.results.data import Finding, Severity

_MOST_SUGGESTED = 30
_UNKNOWN_TAG = Rule(
    "unknown-tag",
    "warning",
    "unknown",
    "{source}: the tag '{name}' is taken for a defect, on {count} images that have no defect box. "
    "Name it in data.classes: with null if it says nothing of the part, with good, or with its class.",
)
_DISAGREEMENTS = (
    Rule(
        "good-with-defect", "warning", "overruled", "{overruled} calls it good, but it has a defect box, so it is NG."
    ),
    Rule(
        "defective-without-box",
        "warning",
        "unmarked",
        "{source} marks no defect, but it lies in {unmarked}, so it is NG with no box.",
    ),
)


def label_by_folder(tables: Tables, params: DataParams) -> None:
    """Add the tags that folders give, and the column `unsorted`. A folder covers the images with no label file."""
    images = tables.images
    folders = images.file.map(posixpath.dirname)
    marked = [*tables.boxes.image, *tables.tags.image[tables.tags["name"].map(verdict_named).ne("OK")]]
    sorting = read_folders(
        Counter(folders),
        set(folders[images.source.notna() & ~images.awaits_review]),
        Counter(folders[images.index.isin(marked)]),
        params.folder_labels,
    )
    # To put an image into such a folder is to review it. To put a whole handout below one is not.
    direct = [key for key, own in sorting.labels.items() if own.folder == key]
    by_hand = images.awaits_review & folders.isin([key for key in direct if posixpath.basename(key) != IMAGES_FOLDER])
    images.loc[by_hand, ["source", "fault", "awaits_review"]] = [None, None, False]
    sorted_images = images[folders.isin(sorting.labels) & images.fault.isna()]
    rows = [
        {"image": row, "file": file, "source": f"{label.folder}/", "name": label.word}
        for row, file, label in zip(
            sorted_images.index, sorted_images.file, folders[sorted_images.index].map(sorting.labels), strict=True
        )
    ]
    added = TAGS.build(rows)
    # A label file overrules a good folder, but an empty one does not make a part in an NG folder good.
    added = added[images.source[added.image].isna().to_numpy() | added["name"].map(verdict_named).ne("OK")]
    tables.tags = pd.concat([tables.tags, added], ignore_index=True)
    IMAGES.add(images, "source", images.source.where(images.source.notna(), added.set_index("image").source))

    unlabelled = images.source.isna() & images.damage.isna()
    unsorted = unlabelled & folders.isin(sorting.suspect)
    IMAGES.add(images, "unsorted", unsorted)
    is_asked = unlabelled.any() if params.unlabelled is None else unsorted.any() and params.unlabelled == "good"
    if is_asked and (unsorted.any() or not tables.unread.files):  # or those files may hold the labels
        _ask_for_labels(sorting, set(folders[unlabelled]), params, tables.findings)
    for key in sorting.unused:
        severity: Severity = "error" if unlabelled.any() else "warning"
        message = f"data.folder_labels names '{key}', but no folder of that name holds images."
        tables.findings.append(Finding("unknown-folder", severity, None, message))


def _ask_for_labels(sorting: Sorting, unlabelled: set[str], params: DataParams, findings: list[Finding]) -> None:
    """Show the `data.folder_labels` to write for the `unlabelled` folders, if they seem to be sorted."""
    guesses = _by_name(label for folder, label in sorting.guesses.items() if folder in unlabelled)
    if len(guesses) < 2 and not unlabelled & sorting.suspect:
        return
    shown = dict(sorted(guesses.items())[:_MOST_SUGGESTED])
    more = f" and {len(guesses) - len(shown)} more" if len(guesses) > len(shown) else ""
    message = (
        f"No label covers the images in {', '.join(shown)}{more}. If these folders sort the parts, give each "
        f"'good' or a class of defect, such as: data.folder_labels={as_yaml(params.folder_labels | shown)}"
    )
    findings.append(Finding("unlabelled-folder", "error", None, message))


def _by_name(labels: Iterable[FolderLabel]) -> dict[str, str]:
    """Each folder's word, under its bare name unless that would stand for two words."""
    namesakes: dict[str, set[FolderLabel]] = defaultdict(set)
    for label in labels:
        namesakes[posixpath.basename(label.folder)].add(label)
    return {
        name if len({other.word for other in own}) == 1 else label.folder: label.word
        for name, own in namesakes.items()
        for label in own
    }


def settle_tags(tables: Tables, good_classes: Collection[str], params: DataParams) -> None:
    """Keep only the tags that make an image NG where no box does, and add the column `disputed`."""
    images = tables.images
    tags = tables.tags
    defects = tags["name"].map({name: defect_named(name, good_classes) for name in set(tags["name"])})
    good = tags[tags["name"].map(verdict_named).eq("OK")].groupby("image").source.first()
    boxed = tables.boxes.image[~tables.boxes["name"].isin(good_classes)]
    unboxed = tags.assign(name=defects)[defects.notna() & ~tags.image.isin(boxed)]
    tables.tags = unboxed.drop_duplicates(["image", "name"]).astype({"name": object})

    first = unboxed.groupby("image")[["source", "name"]].first().reindex(images.index)
    both = first.assign(good=good).dropna()
    disputed = [f"{good} calls it good, and {source} gives it '{name}'" for source, name, good in both.to_numpy()]
    IMAGES.add(images, "disputed", pd.Series(disputed, both.index, object))
    measured = images.assign(
        overruled=good[good.index.isin(boxed)],
        unmarked=first.source.where(first.source.ne(images.source) & images.disputed.isna()),
    )
    if len(tags):
        apply_rules(measured, _DISAGREEMENTS, tables.findings)

    named = [*tables.boxes["name"].unique(), *filter(None, params.classes.values())]
    written = tags.loc[unboxed.index]
    unknown = written[~written.source.map(is_folder).astype(bool) & written["name"].map(verdict_named).isna()]
    unknown = unknown[~unknown["name"].map(fold).isin(list(map(fold, named)))]
    counted = unknown.assign(unknown=unknown["name"], count=unknown.groupby("name").image.transform("nunique"))
    apply_rules(counted.drop_duplicates("name"), [_UNKNOWN_TAG], tables.findings)
