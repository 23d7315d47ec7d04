"""Label files as text, and XML and JSON as trees whose tags and keys are in lower case."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

from bs4 import UnicodeDammit
from lxml import etree

from defectflow.data.formats.entry import LabelError, read_label
from defectflow.results import JsonObject

Element = etree._Element
_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
_NAMES_CODE_PAGE = re.compile(rb"\s*<\?xml[^>]*encoding=.(?!utf)", re.IGNORECASE)
_DECLARATION = re.compile(r"\A<\?xml[^>]*>")


def as_text(data: bytes) -> str:
    """Decode a text file by its BOM, or else in the first encoding that fits, or raise LabelError."""
    if data in (b"", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # a good part's empty label
        return ""
    text = UnicodeDammit(data, user_encodings=["utf-8", "gb2312", "cp1252", "latin-1"]).unicode_markup
    if text is None or "\0" in text:
        raise LabelError("it is a ZIP archive, so unpack it" if data.startswith(b"PK") else "it is not text")
    return text


def read_lines(path: Path) -> list[str]:
    """Return the stripped lines of a text file, or raise LabelError."""
    return [line.strip() for line in as_text(read_label(path)).splitlines()]


def parse_xml(data: bytes) -> Element:
    """Parse an XML file, without its namespaces. No entity is expanded."""
    # An editor that saves in another encoding leaves a declaration of UTF-8 as it is.
    content = data.lstrip() if _NAMES_CODE_PAGE.match(data) else _DECLARATION.sub("", as_text(data).lstrip())
    try:
        root = etree.fromstring(content, _PARSER)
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
    """Open and parse a JSON file."""
    return parse_json(read_label(path))


def parse_json(data: bytes) -> Any:
    """Parse JSON, without LabelMe's embedded image."""
    text = as_text(data)
    try:
        return json.loads(text, object_pairs_hook=_lower_keys)
    except RecursionError as error:
        raise LabelError("the JSON is nested too deeply") from error
    except json.JSONDecodeError as error:
        raise LabelError(f"line {error.lineno}: the JSON is malformed: {error.msg}") from error
    except ValueError as error:
        raise LabelError("the JSON holds a number of thousands of digits") from error


def _lower_keys(pairs: list[tuple[str, Any]]) -> JsonObject:
    return {key.strip().lower(): value for key, value in pairs if key != "imageData"}


def objects(document: JsonObject, key: str) -> list[JsonObject]:
    """Return the list of objects under `key`, or raise LabelError."""
    found = document.get(key)
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise LabelError(f"'{key}' is missing or is not a list of objects")
    return found
