"""Taking a shadow test through more of its source."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from defectflow.monitoring.shadow.decision import Look
from defectflow.monitoring.shadow.frames import Frame, after_the_last_of
from defectflow.monitoring.shadow.panel import Panel
from defectflow.monitoring.shadow.pool import Pool, Sieve
from defectflow.monitoring.shadow.rounds import FIRST_PARTS, draw, first_round_size, next_round_size
from defectflow.monitoring.shadow.trial import ShadowTrial
from defectflow.steps.job import progress
from defectflow.steps.shadow_lineup import Exposure, Lineup


class Rounds:
    """Adds rounds of parts from a source to a shadow test."""

    def __init__(self, lineup: Lineup, panel: Panel, frames: list[Frame]) -> None:
        self._lineup = lineup
        self._panel = panel
        self._frames = frames
        self._params = lineup.registry.project.params
        self.has_run_out = False
        self.notes: dict[str, str] = {}
        """By their subject, what was left out of the source."""

    def added_to(self, trial: ShadowTrial, look: Look) -> ShadowTrial:
        """Return the test with one more round, if the source has new parts."""
        is_first = not trial.specimens
        margin = self._params.gate.margin
        wanted = FIRST_PARTS if is_first else next_round_size(look)
        random = np.random.default_rng([trial.attempt, len(trial.parts)])
        progress.info("Looking for new parts...")
        pool = Sieve(self._even_frames, self._exposure.seen, trial.specimens, self._params.data.group_by).pool(
            wanted, random
        )
        self._note(pool)

        def end(actions: NDArray[np.int8]) -> int | None:
            progress.info(f"{len(actions):,} of at most {wanted:,} new parts are judged.")
            return first_round_size(actions, margin) if is_first else None

        actions, new_class = self._panel.verdicts(pool.specimens[:wanted], end)
        self.has_run_out = len(actions) == len(pool.specimens) < wanted
        kept = [row for row in range(len(actions)) if pool.specimens[row].is_there]
        parts = draw(look, actions[kept], new_class[kept], random)
        return trial.with_round(parts, [pool.specimens[row] for row in kept])

    @cached_property
    def _exposure(self) -> Exposure:
        return self._lineup.exposure()

    @cached_property
    def _even_frames(self) -> list[Frame]:
        later = after_the_last_of(self._frames, self._exposure.picked, self._lineup.registered)
        if earlier := len(self._frames) - len(later):
            self.notes["picked"] = (
                f"The {earlier:,} oldest images are left out: hard ones were picked from them for training, "
                "so the rest are easier than the line."
            )
        even = [frame for frame in later if frame.is_sampled]
        if uneven := len(later) - len(even):
            self.notes["uneven"] = (
                f"The record kept {uneven:,} images only for their verdicts, and they are left out. "
                "With --record-sample 1, a record keeps every part."
            )
        return even

    def _note(self, pool: Pool) -> None:
        causes = {
            "that a model learned from, or copies of those": pool.seen,
            "that show a part again": pool.repeats,
            "that cannot be read": pool.unreadable,
        }
        if counts := [f"{count:,} {cause}" for cause, count in causes.items() if count]:
            self.notes["sifted"] = f"Of the images that were looked at, these are left out: {'; '.join(counts)}."
