"""The words with which people label a whole image as good or as defective."""

import re
from typing import Literal

from defectflow.data.formats.entry import fold

_GOOD = r"good|ok|okay|normal|pass(ed)?|accept(ed)?|(no|non|not|without) ?defect(s|ive)?|defect ?free|良品|合格|正常"
_DEFECTIVE = (
    r"defect(s|ive)?|ng|nok|(no|not) ?(good|ok|okay)|bad|anomal(y|ies|ous)|abnormal|fail(ed)?|reject(s|ed)?|faulty"
    r"|不良品?|不合格|异常"
)
_FILLER = r"( (parts?|samples?|images?|photos?|pictures?))?"


def verdict_named(word: str) -> Literal["OK", "NG"] | None:
    """Return the verdict that a tag or a folder plainly names, as `Good_parts` does and `ok_front` does not."""
    plain = fold(re.sub(r"[_-]", " ", word))
    if re.fullmatch(f"({_GOOD}){_FILLER}", plain):
        return "OK"
    return "NG" if re.fullmatch(f"({_DEFECTIVE}){_FILLER}", plain) else None
