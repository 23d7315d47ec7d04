"""XML and JSON files as trees whose tags and keys are in lower case."""

import json
from pathlib import Path
from typing import Any

from lxml import etree

from defectflow.data.formats.entry import LabelError, read_label
from defectflow.results import JsonObject

Element = etree._Element
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
_BULKY = ("imageData", "counts")  # embedded images and masks: large, and never used


def load_xml(path: Path) -> Element:
    """Parse an XML file, without its namespaces. No entity is expanded."""
    try:
        root = etree.fromstring(read_label(path).lstrip(), _PARSER)
    except etree.XMLSyntaxError as error:
        raise LabelError(f"the XML is malformed: {error.msg}") from error
    for element in root.iter():
        tag = element.tag
        if not isinstance(tag, str):
            raise LabelError(f"line {element.sourceline}: XML entities are not expanded")
        if not tag.islower() or "}" in tag:
            element.tag = tag.rpartition("}")[2].lower()
    return root


def load_json(path: Path) -> Any:
    """Parse a JSON file, without its embedded images and masks."""
    try:
        return json.loads(read_label(path), object_pairs_hook=_lower_keys)
    except RecursionError as error:
        raise LabelError("the JSON is nested too deeply") from error
    except UnicodeDecodeError as error:
        raise LabelError("the file is not UTF-8 text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        raise LabelError(f"line {error.lineno}: the JSON is malformed: {error.msg}") from error


def _lower_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    return {key.strip().lower(): value for key, value in pairs if key not in _BULKY}


def objects(document: JsonObject, key: str) -> list[JsonObject]:
    """Return the list of objects under `key`, or raise LabelError."""
    found = document.get(key)
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise LabelError(f"'{key}' is missing or is not a list of objects")
    return found
