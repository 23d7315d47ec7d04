"""The folder in which images are handed out with no word of any model, and in which their labels come back."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from defectflow.config.data import DataParams
from defectflow.data.handout.answers import Answer, read_answers
from defectflow.data.handout.folder import write_handout
from defectflow.data.handout.items import Item, Tool, label_of
from defectflow.data.origin import origin_of
from defectflow.evaluation.specification import is_rejectable
from defectflow.files import write_atomically
from defectflow.monitoring.shadow.parts import Label
from defectflow.monitoring.shadow.pool import Specimen
from defectflow.runtime import Card
from defectflow.runtime.survey import survey


@dataclass(frozen=True)
class Desk:
    """The labeller's folder, with a subfolder for each round."""

    folder: Path
    data: Path
    """The project's, into which the folder is copied in the end."""
    params: DataParams
    card: Card
    """The challenger's, which gives the classes, and the rules by which boxes make a part defective."""

    def images(self) -> dict[str, Path]:
        """Return the handed-out images that lie here, by key."""
        found = survey(self.folder).images if self.folder.is_dir() else []
        origins = ((origin_of(path.name), path) for path in found)
        return {origin.key: path for origin, path in origins if origin and origin.role == "shadow"}

    def labels(self) -> dict[str, Label]:
        """Return the label of each image that lies here, by key."""
        labels = dict.fromkeys(self.images(), Label.AWAITED)
        answers = read_answers(self.folder, self.params, self.card.classes) if labels else {}
        return labels | {key: Label(self._is_defective(answer)) for key, answer in answers.items()}

    def within_reach(self, specimens: Iterable[Specimen]) -> list[Specimen]:
        """Return those of the parts whose image still exists here or in the source."""
        present = self.images()
        return [each for each in specimens if each.key in present or each.is_there]

    def hand_out(self, specimens: Iterable[Specimen], tool: Tool) -> None:
        """Write those of the parts that do not lie here yet, and still can, as a new round."""
        present = self.images()
        # A camera's own names may hold a verdict, and the order of the files' times must not tell the draws apart.
        ordered = sorted(specimens, key=lambda each: each.key)
        wanted = [each.path for each in ordered if each.key not in present and each.is_there]
        if not wanted:
            return
        if not self.folder.exists():
            write_atomically(self.folder / ".gitignore", "*\n")
        classes = [label_of(name, self.card) for name in self.card.classes]
        items = [Item(path, "shadow", name="part") for path in wanted]
        write_handout(self._next_round(), items, classes, tool, self.card.rules.required)

    def _next_round(self) -> Path:
        """A name that is free in the data too, where a copy would otherwise replace an earlier round's labels."""
        homes = (self.folder, self.data / self.folder.name, self.data)
        names = (f"round-{number}" for number in count(1))
        return self.folder / next(name for name in names if not any((home / name).exists() for home in homes))

    def _is_defective(self, answer: Answer) -> bool:
        example = answer.example
        if answer.is_bare:
            return example.is_defective(answer.good_classes)
        if self.card.class_agnostic:
            return is_rejectable(example.as_one_class(answer.good_classes), self.card.rules, ())
        return is_rejectable(example, self.card.rules, answer.good_classes)
