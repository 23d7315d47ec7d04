"""Mask pictures as labels: which photo each belongs to, and which class each shade stands for."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from defectflow.data.cache import remembered
from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats import yolo_config
from defectflow.data.formats.catalogue import cache_kind
from defectflow.data.formats.discovery import Labels
from defectflow.data.formats.entry import Box, Entry, LabelError, fold, is_reserved
from defectflow.data.formats.paths import ImageIndex, bare_name, pieces, split_named, telling
from defectflow.data.formats.pictures import is_mask_folder
from defectflow.data.formats.regions import BRIGHT, WHITE, Mask, parse_mask, shade_name, shade_of
from defectflow.data.verdicts import verdict_named
from defectflow.results.data import Finding

_VOC_OUTLINE = int(shade_of(224, 224, 192))


def pair_masks(masks: Mapping[str, list[str]], index: ImageIndex, labels: Labels) -> dict[str, list[str]]:
    """Find the masks of each photo. `masks` is `Pictures.masks`. Adds findings."""
    paired: dict[str, list[str]] = defaultdict(list)
    lost = []
    by_name = {mask: next(filter(None, map(index.beside, paths)), []) for mask, paths in masks.items()}
    for mask, found in (by_name | _by_folder(by_name, index)).items():
        photos = [photo for photo in found if not _is_good_namesake(_as_filed(mask, photo), photo)]
        if len(photos) == 1:
            paired[photos[0]].append(mask)
        elif photos:
            labels.ambiguous_image(mask, photos)
        else:
            lost.append(mask)
    for photo, own in paired.items():
        shared = [len(set(pieces(mask)[:-1]) & set(pieces(photo)[:-1])) for mask in own]
        lost += [mask for mask, count in zip(own, shared, strict=True) if count < max(shared)]
        own = [mask for mask, count in zip(own, shared, strict=True) if count == max(shared)]
        # VOC's second folder shows the same regions, numbered by object.
        paired[photo] = [mask for mask in own if "segmentationobject" not in pieces(mask)] or own
    for mask in lost:
        labels.lost_image(mask)
        labels.lost[bare_name(masks[mask][0])] = mask  # also without a word such as "mask"
    if lost and not paired:
        labels.not_understood[posixpath.dirname(lost[0]) or lost[0]] = (
            "no mask is named after a photo, as a.png or a_mask.png"
        )
    return paired


def _by_folder(by_name: Mapping[str, list[str]], index: ImageIndex) -> dict[str, list[str]]:
    """The photos of the masks that lie in a folder for each photo, as `masks/017/000.png` does for `017.png`."""
    cousins = defaultdict(list)
    for mask in by_name:
        cousins[posixpath.dirname(posixpath.dirname(mask))].append(mask)
    found: dict[str, list[str]] = {}
    for masks in cousins.values():
        photos = {folder: index.beside(f"{folder}.png") for folder in set(map(posixpath.dirname, masks))}
        named = [own[0] for own in photos.values() if len(own) == 1 and bare_name(own[0]) not in pieces(own[0])[:-1]]
        # Folders that number the classes are fewer than the photos that their masks are named after.
        namesakes = {bare_name(mask) for mask in masks if by_name[mask]}
        if 2 * len(named) > len(photos) >= len(namesakes):
            found |= {mask: photos[posixpath.dirname(mask)] for mask in masks}
    return found


def _as_filed(mask: str, photo: str) -> str:
    """A mask's path without a folder that is named after its photo, and so after no class."""
    folder = posixpath.dirname(mask)
    return f"{folder}.png" if pieces(folder)[-1:] == [bare_name(photo)] else mask


def _is_good_namesake(mask: str, photo: str) -> bool:
    """Whether the mask is filed under a class, and the photo among the good parts."""
    good = [folder for folder in pieces(photo)[:-1] if verdict_named(folder) == "OK"]
    return bool(good and not set(good) & set(pieces(mask)) and _class_folder(mask))


def _class_folder(mask: str) -> str | None:
    """The folder right under a folder of masks, as in `ground_truth/crack/000_mask.png`."""
    *above, folder = ["", *mask.split("/")[:-1]]
    name = folder.lower()
    is_class = telling([name]) and not (is_mask_folder(name) or split_named(name) or verdict_named(name))
    is_lot = any(character.isdigit() for character in name)
    return folder if is_class and not is_lot and any(is_mask_folder(each.lower()) for each in above) else None


def read_masks(root: Path, paired: Mapping[str, list[str]], labels: Labels) -> dict[str, Entry]:
    """Make each photo's entry from its masks. What a shade means is decided over all masks together."""
    sources = [mask for own in paired.values() for mask in own]
    masks = dict(zip(sources, remembered(cache_kind("masks"), root, sources, parse_mask, by_name=False), strict=True))
    legend = _Legend([mask for mask in masks.values() if not mask.fault], labels.configs)
    if legend.background:
        message = (
            f"Nearly all masks have a border of the value {shade_name(legend.background)}. It is read as no defect."
        )
        labels.findings.append(Finding("label-habit", "warning", sources[0], message))
    entries = {}
    for photo, own in paired.items():
        boxes = []
        try:
            for source in own:
                boxes += legend.boxes(_as_filed(source, photo), masks[source])
            entries[photo] = Entry(own[0], "masks", boxes, size=masks[own[0]].size)
        except LabelError as error:
            entries[photo] = Entry(source, "masks", fault=str(error))
    return entries


def _marking(shades: set[int]) -> set[int]:
    """The shades of one mask without VOC's "void": a pale outline, or white beside class numbers."""
    has_numbers = any(0 < shade < BRIGHT for shade in shades)
    return shades - ({_VOC_OUTLINE, WHITE} if has_numbers else {_VOC_OUTLINE})


class _Legend:
    """The class of each shade, in one set of masks."""

    def __init__(self, masks: Collection[Mask], configs: list[yolo_config.Config]) -> None:
        self._configs = configs
        self._lists: dict[str, list[str]] = {}
        backdrops = Counter(mask.backdrop for mask in masks)
        self.background = next((shade for shade, count in backdrops.items() if count > 0.75 * len(masks)), 0)
        if not any(region.shade != self.background for mask in masks for region in mask.regions):
            self.background = 0  # one flat picture is a part that is defective all over
        numbered = {pair for mask in masks for pair in mask.numbers.items()}
        is_one_palette = len(numbered) == len(dict(numbered)) == len({number for _, number in numbered})
        self._numbers = dict(numbered) if is_one_palette else {}
        self._by_colour = {shade: name for config in configs for shade, name in config.shades.items()}
        shades = {shade for mask in masks for shade in _marking({region.shade for region in mask.regions})}
        shades.discard(self.background)
        self._is_binary = len(shades) < 2 or shades == {1, WHITE}
        self._has_bright = any(mask.regions for mask in masks)

    def boxes(self, source: str, mask: Mask) -> list[Box]:
        """Return a box for each region of a defect, or raise LabelError."""
        if mask.fault:
            raise LabelError(mask.fault)
        if mask.faint and not self._has_bright:
            raise LabelError("JPEG does not keep small class numbers; save the masks as PNG")
        regions = [(region.shade, region.corners) for region in mask.regions]
        if mask.backdrop != self.background:
            if not mask.backdrop:
                raise LabelError("its background is black, and that of the other masks is not")
            regions.append((mask.backdrop, (0, 0, *mask.size)))
        shades = _marking({shade for shade, _ in regions}) - {self.background}
        names = {shade: self._name(source, shade) for shade in shades}
        return [
            Box(names[shade], corners, f"region {index}")
            for index, (shade, corners) in enumerate(regions, 1)
            if shade in names and not is_reserved(names[shade])
        ]

    def _name(self, source: str, shade: int) -> str:
        if shade in self._by_colour and shade:
            return self._by_colour[shade]
        number = self._numbers.get(shade, shade)
        defects = self._classes(posixpath.dirname(source))
        if 0 < number <= len(defects):
            return defects[number - 1]
        if shade == WHITE or self._is_binary:
            return _class_folder(source) or (defects[0] if len(defects) == 1 else ONE_CLASS)
        return shade_name(number)

    def _classes(self, folder: str) -> list[str]:
        """The classes that a list gives to the numbers from 1 up, whether or not it names the background."""
        if folder not in self._lists:
            listed = sorted(yolo_config.names_for(folder, self._configs).items())
            self._lists[folder] = [name for _, name in listed if not is_reserved(name) and fold(name) != "background"]
        return self._lists[folder]
