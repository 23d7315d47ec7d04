"""The files that are known to hold no labels."""

import re

_CLUTTER = re.compile(
    r"(^|/)("
    r"(read[ _-]?me|licen[cs]e|copying|copyright|changelog|citation|authors|requirements)([ ._-][^/]*)?"
    r"|notes\.(txt|json)|dataset_meta\.json|dvc\.(yaml|lock)|params\.yaml|makefile"
    r"|defectflow-(handout\.json|classes\.txt|labels\.json|interface\.xml)"  # what sets up a handout's tool
    r"|~\$[^/]*"  # Excel's lock on an open workbook
    r")$"
    r"|(^|/)segmentation(class|object)npy/"  # LabelMe's second copy of each mask
    r"|\.(md|rst|pdf|docx?|pptx?|html?|url|lnk|log|py|pyc|ipynb|sh|bat|ps1|cache|dvc|cfg|pt|pth|onnx|weights)$",
    re.IGNORECASE,
)


def is_known_clutter(file: str) -> bool:
    """Tell by its name whether a file is a document, a script, a cache or a model."""
    return _CLUTTER.search(file) is not None
