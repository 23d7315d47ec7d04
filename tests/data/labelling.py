"""Writers for masks, tables and Label Studio, and a quick look at what the readers made of a folder."""

import csv
import io
import json
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import openpyxl
from PIL import Image
from pycocotools import mask as coco_mask

from defectflow.data.tables import Tables, read_tables
from tests.making import HEIGHT, WIDTH, WRITERS, picture, write

HEADER = ["file", "class", "xmin", "ymin", "xmax", "ymax"]
CRACK = ("crack", 12, 8, 36, 24)
DENT = ("dent", 48, 32, 72, 56)


@dataclass
class Seen:
    """A dataset as it was read, before any rule is applied. That takes a hundredth of a validation's time."""

    tables: Tables

    @property
    def boxes(self):
        """The boxes of each photo with a usable label, by its path."""
        images = self.tables.images
        found = {file: [] for file in images.file[images.source.notna() & images.fault.isna()]}
        for box in self.tables.boxes.itertuples():
            found[box.file].append((box.name, *(round(v, 2) for v in (box.x0, box.y0, box.x1, box.y1))))
        return {file: sorted(boxes) for file, boxes in found.items()}

    @property
    def tags(self):
        return {file: list(names) for file, names in self.tables.tags.groupby("file")["name"]}

    @property
    def photos(self):
        return self.tables.images.file.tolist()

    @property
    def complaints(self):
        """Every finding, fault and file that was not understood, as one text."""
        unread = self.tables.unread
        return "\n".join(
            [
                *(
                    f"{each.rule} {each.file} {each.message}"
                    for each in self.tables.findings
                    if each.severity != "info"
                ),
                *self.tables.images.fault.dropna(),
                *(f"{file} {cause}" for file, cause in unread.files.items()),
                *(f"{entry.source} {entry.fault}" for own in unread.doubts.values() for entry in own),
            ]
        )


def look(root, files=None, annotations=None):
    """Write `files` and read the folder. A file's content is a seed for a photo, JSON, or what `write` takes."""
    for name, content in (files or {}).items():
        if isinstance(content, Image.Image):
            content.save(write(root / name, b""))
        elif isinstance(content, dict | list):
            write(root / name, json.dumps(content))
        else:
            write(root / name, picture(content) if isinstance(content, int) else content)
    return Seen(read_tables(root, annotations))


def drawn(*regions, background=0, size=(WIDTH, HEIGHT)):
    """A mask from rows of value, x0, y0, x1, y1. A value may be a colour, in OpenCV's order."""
    mask = np.full((*size[::-1], *np.shape(regions[0][0] if regions else 0)), background, np.uint8)
    for value, x0, y0, x1, y1 in regions:
        mask[y0:y1, x0:x1] = value
    return mask


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0, 0, 0, 128, *[0] * 750, 224, 224, 192])
    return image


def _names(labels):
    return sorted({box[0] for boxes in labels.values() for box in boxes})


def _numbered(labels):
    return {stem: drawn(*((_names(labels).index(n) + 1, *box) for n, *box in own)) for stem, own in labels.items()}


def write_masks(root, labels):
    write(root / "classes.txt", "\n".join(_names(labels)))
    for stem, mask in _numbered(labels).items():
        write(root / f"masks/{stem}.png", mask)


def write_palette_masks(root, labels):
    write(root / "class_names.txt", "\n".join(["_background_", *_names(labels)]))
    for stem, mask in _numbered(labels).items():
        with_palette(mask).save(write(root / f"SegmentationClass/{stem}.png", b""))


def write_colour_masks(root, labels):
    colours = {name: (200, 50 * index, 30) for index, name in enumerate(_names(labels))}
    lines = [f"{name}:{','.join(map(str, colour))}::" for name, colour in colours.items()]
    write(root / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", "background:0,0,0::", *lines]))
    for stem, boxes in labels.items():
        write(root / f"images/{stem}_mask.png", drawn(*((colours[name][::-1], *box) for name, *box in boxes)))


def _rows(labels):
    return [HEADER, *([f"{stem}.png", *box] for stem, boxes in labels.items() for box in boxes or [[None] * 5])]


def as_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    data = io.BytesIO()
    book.save(data)
    return data.getvalue()


def result(kind, size=(WIDTH, HEIGHT), **value):
    return {"type": kind, "from_name": "label", "original_width": size[0], "original_height": size[1], "value": value}


def rectangle(name, x0, y0, x1, y1):
    percent = {"x": x0 / WIDTH, "y": y0 / HEIGHT, "width": (x1 - x0) / WIDTH, "height": (y1 - y0) / HEIGHT}
    return result("rectanglelabels", rectanglelabels=[name], **{key: 100 * value for key, value in percent.items()})


def brush(name, *box, size=(WIDTH, HEIGHT)):
    """Every run is written as a repeated value, with a length of 16 bits."""
    values = np.repeat(drawn((255, *box), size=size), 4).tolist()
    lengths = [(value, len(list(run))) for value, run in groupby(values)]
    runs = "".join(
        f"111{min(length - start, 2**16) - 1:016b}{value:08b}"
        for value, length in lengths
        for start in range(0, length, 2**16)
    )
    bits = np.array(list(f"{len(values):032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}{runs}"), np.uint8)
    return result("brushlabels", size, brushlabels=[name], format="rle", rle=np.packbits(bits).tolist())


def task(image, *results, **annotation):
    return {"id": 1, "data": {"image": image}, "annotations": [{"result": list(results), **annotation}]}


def _label_studio(shape):
    def writer(root, labels):
        tasks = [task(f"/data/upload/3/0a1b2c3d-{s}.png", *(shape(*box) for box in own)) for s, own in labels.items()]
        write(root / "export.json", json.dumps(tasks, indent=1, ensure_ascii=False))

    return writer


def coco(files, annotations, names=("crack",)):
    return {
        "images": [{"id": index, "file_name": file} for index, file in enumerate(files, 1)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names, 1)],
        "annotations": [{"image_id": 1, "category_id": 1, **annotation} for annotation in annotations],
    }


def run_lengths(*box):
    encoded = coco_mask.encode(np.asfortranarray(drawn((1, *box))))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def write_panoptic(root, labels):
    names = _names(labels)
    annotations = [
        {
            "image_id": image,
            "segments_info": [{"category_id": names.index(n) + 1, "segmentation": run_lengths(*b)} for n, *b in own],
        }
        for image, own in enumerate(labels.values(), 1)
    ]
    document = coco([f"{stem}.png" for stem in labels], annotations, names)
    write(root / "panoptic.json", json.dumps(document, indent=1, ensure_ascii=False))


EVERY_WRITER = WRITERS | {
    "panoptic": write_panoptic,
    "rectangles": _label_studio(rectangle),
    "brushes": _label_studio(brush),
    "csv": lambda root, labels: write(root / "boxes.csv", as_csv(_rows(labels))),
    "tsv": lambda root, labels: write(root / "boxes.tsv", as_csv(_rows(labels), "\t")),
    "excel": lambda root, labels: write(root / "boxes.xlsx", as_workbook(boxes=_rows(labels))),
    "masks": write_masks,
    "palette": write_palette_masks,
    "colour": write_colour_masks,
}
