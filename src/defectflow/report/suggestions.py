"""The page that shows what `suggest` picked, and why."""

from pathlib import Path

from defectflow.files import write_atomically
from defectflow.report import drawing
from defectflow.report.templating import template
from defectflow.results.suggestions import Suggestion, Suggestions
from defectflow.runtime import Card
from defectflow.runtime.images import read_image

PAGE_FILE = "suggestions.html"
_SIDE = 360
_MOST_PICTURES = 500


def write_page(suggestions: Suggestions, card: Card) -> Path:
    """Write the self-contained page into the handout's folder, and return its path."""
    pictures = {pick.file: _picture(suggestions.folder, pick, card) for pick in suggestions.picks[:_MOST_PICTURES]}
    page = suggestions.folder / PAGE_FILE
    write_atomically(page, template(PAGE_FILE).render(suggestions=suggestions, pictures=pictures))
    return page


def _picture(folder: Path, pick: Suggestion, card: Card) -> bytes:
    marks = [
        (box.box, f"{box.name} {box.score:.2f}", drawing.SOUND if box.name in card.good_classes else drawing.DEFECT)
        for box in reversed(pick.prelabels)
    ]
    return drawing.draw(read_image(folder / pick.file), card, marks, side=_SIDE)
