"""The words with which people label a whole image as good or as defective."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

from defectflow.data.examples import ONE_CLASS
from defectflow.data.formats.entry import fold

_NO_DEFECT = r"(no|non|not|without) ?defect(s|ive)?|defect ?free"
_GOOD = rf"good|ok|okay|normal|pass(ed)?|accept(ed)?|{_NO_DEFECT}|i ?o|gut|良品|合格|正常"
_DEFECTIVE = (
    r"defect(s|ive)?|ng|nok|(no|not) ?(good|ok|okay)|bad|anomal(y|ies|ous)|abnormal|fail(ed)?|reject(s|ed)?|faulty"
    r"|scrap|n ?i ?o|ausschuss|schlecht|不良品?|不合格|异常"
)
_FILLER = r"( (parts?|samples?|images?|photos?|pictures?))?"


@lru_cache(maxsize=4096)
def verdict_named(word: str) -> Literal["OK", "NG"] | None:
    """Return the verdict that a tag or a folder plainly names, as `Good_parts` does and `ok_front` does not."""
    plain = fold(re.sub(r"[_.-]", " ", word))
    if re.fullmatch(f"({_GOOD}){_FILLER}", plain):
        return "OK"
    return "NG" if re.fullmatch(f"({_DEFECTIVE}){_FILLER}", plain) else None


def defect_named(tag: str, good_classes: Collection[str]) -> str | None:
    """Return the class of defect that a tag gives its image, if it gives one."""
    verdict = verdict_named(tag)
    if verdict == "OK" or tag in good_classes:
        return None
    return ONE_CLASS if verdict else tag


def verdict_hinted(name: str) -> Literal["OK", "NG"] | None:
    """Return the verdict that a word in a name hints at, as in `ok_front` and `castDef2`. It is only a guess."""
    words = fold(re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", name))
    if re.search(rf"\b({_NO_DEFECT})\b", words):
        return "OK"
    if re.search(rf"\b({_DEFECTIVE}|def|broken|damaged?|ko)\b", words):
        return "NG"
    return "OK" if re.search(rf"\b({_GOOD}|free|intact)\b", words) else None
