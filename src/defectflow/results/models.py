"""The result of `models`: the registered versions, and who was champion when."""

from dataclasses import dataclass, field
from typing import Literal

from defectflow.results.conversion import INLINE, OPTIONAL, JsonObject

Action = Literal["promoted", "approved", "rollback", "moved"]


@dataclass(frozen=True)
class Event:
    """One move of the champion alias."""

    time: str
    action: Action
    version: int | None
    """None if the alias, or the version that had it, was deleted."""
    previous: int | None
    who: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class VersionFacts:
    """What a run says of the version that it registers. A version that was made by hand in MLflow has none of it."""

    dataset: str | None = field(default=None, metadata=OPTIONAL)
    """The hash of the dataset version that it was trained on."""
    code: str | None = field(default=None, metadata=OPTIONAL)
    settings: JsonObject | None = field(default=None, metadata=OPTIONAL)
    test: dict[str, float | None] | None = field(default=None, metadata=OPTIONAL)
    """The headline figures of its latest test, and the number of `images` in that."""
    judged_by: JsonObject | None = field(default=None, metadata=OPTIONAL)
    """The settings under `gate` and `rules` of that test."""
    fingerprint: str | None = field(default=None, metadata=OPTIONAL)
    """Its card's. Two versions with one fingerprint are the same model."""
    parent: int | None = field(default=None, metadata=OPTIONAL)
    """The version whose weights its training went on from."""


@dataclass(frozen=True, kw_only=True)
class RegisteredVersion(VersionFacts):
    """One version in the registry, with all of its tags."""

    version: int
    aliases: list[str]
    created: str
    run_id: str | None
    has_weights: bool = False
    """Whether its trained weights and its plan are kept with it."""
    outcome: str | None = field(default=None, metadata=OPTIONAL)
    reasons: list[str] | None = field(default=None, metadata=OPTIONAL)
    ahead: list[int] | None = field(default=None, metadata=OPTIONAL)
    """The champions that scored better when the gate decided on it."""
    open_against: int | None = field(default=None, metadata=OPTIONAL)
    """The champion against which the gate left it open to a shadow test."""
    shadow_run: str | None = field(default=None, metadata=OPTIONAL)
    """The MLflow run that holds the evidence of the shadow test that decided on it."""
    files: str | None = field(default=None, metadata=OPTIONAL)
    """Where its own copy of its files is. None while they lie in its run only."""
    other_tags: dict[str, str] = field(default_factory=dict, metadata=INLINE)
    """Those that people have added in MLflow."""


@dataclass(frozen=True)
class ModelsResult:
    """The result of `models`."""

    name: str
    champion: int | None
    versions: list[RegisteredVersion]
    history: list[Event]
