"""The reference: how the training pictures looked, for telling later whether a line has drifted from them."""

import base64
from dataclasses import dataclass
from typing import Self

from .card import JsonObject, ModelError
from .look import LOOK_BYTES


@dataclass(frozen=True)
class Reference:
    """A sample of the pictures that a model learned from. It has no bearing on any verdict."""

    good: bytes
    """The packed looks of good parts, one after the other."""
    defective: bytes
    groups: int
    """How many different parts the pictures show."""
    pictures: tuple[bytes, ...]
    """A few small JPEGs, for people."""

    def to_json(self) -> JsonObject:
        """Return the form that a card stores."""
        return {
            "good": _encoded(self.good),
            "defective": _encoded(self.defective),
            "groups": self.groups,
            "pictures": [_encoded(picture) for picture in self.pictures],
        }

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Read what `to_json` gave. Anything else raises ModelError."""
        try:
            good = base64.b64decode(stored["good"])
            defective = base64.b64decode(stored["defective"])
            if len(good) % LOOK_BYTES or len(defective) % LOOK_BYTES or not (good or defective) or stored["groups"] < 1:
                raise ValueError("its looks are not those that this program takes")
            return cls(good, defective, stored["groups"], tuple(map(base64.b64decode, stored["pictures"])))
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The card's reference is damaged ({type(error).__name__}: {error}).") from error


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
