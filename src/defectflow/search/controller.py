"""Wei and Su's policy search as an Optuna sampler: a recurrent controller, trained by PPO."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler
from optuna.trial import FrozenTrial, TrialState
from torch import Tensor, nn

_RATE = 0.00035
_WIDTH = 100
_BATCH = 4  # trials for each update
_PASSES = 20
_CLIP = 0.2
_ENTROPY = 0.01
_LEVELS = 10  # of a range


class _Controller(nn.Module):
    """Makes one softmax choice at each step, and feeds it to the next."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(_WIDTH, _WIDTH)
        self.choosers = nn.ModuleList(nn.Linear(_WIDTH, size) for size in sizes)
        self.embeddings = nn.ModuleList(nn.Embedding(size, _WIDTH) for size in sizes)
        for weight in self.choosers.parameters():
            nn.init.zeros_(weight)  # it starts as random choice

    def forward(self, choices: Tensor | torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """Follow `choices` [B, steps], or draw one row. Gives them, their log-probabilities, and the entropy."""
        fed = torch.zeros(len(choices) if isinstance(choices, Tensor) else 1, _WIDTH)
        state = None
        steps = []
        for step, (chooser, embedding) in enumerate(zip(self.choosers, self.embeddings, strict=True)):
            state = self.cell(fed, state)
            logs = chooser(state[0]).log_softmax(1)
            chosen = choices[:, [step]] if isinstance(choices, Tensor) else logs.exp().multinomial(1, generator=choices)
            steps.append((chosen, logs.gather(1, chosen), -(logs.exp() * logs).sum(1, keepdim=True)))
            fed = embedding(chosen[:, 0])
        made, logs, entropy = (torch.cat(column, 1) for column in zip(*steps, strict=True))
        return made, logs, entropy


class PpoSampler(RandomSampler):
    """Draws trials from a controller that learns from the finished ones, in order, so a resumed search rebuilds it."""

    def __init__(self, space: Mapping[str, BaseDistribution], seed: int) -> None:
        super().__init__(seed)
        self._space = dict(space)
        self._seed = seed
        self._options = {name: _options(distribution) for name, distribution in space.items()}
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self._controller = _Controller(list(map(len, self._options.values())))
        self._optimiser = torch.optim.Adam(self._controller.parameters(), _RATE)
        self._learned: set[int] = set()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._space

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Any) -> dict[str, Any]:
        states = (TrialState.COMPLETE, TrialState.PRUNED)
        finished = [each for each in study.get_trials(False, states) if self._could_have_drawn(each)]
        new = [each for each in finished if each.number not in self._learned]
        for end in range(_BATCH, len(new) + 1, _BATCH):
            batch = new[end - _BATCH : end]
            self._learned.update(each.number for each in batch)
            self._learn(batch, [each for each in finished if each.number in self._learned])
        with torch.no_grad():
            choices, *_ = self._controller(torch.Generator().manual_seed(self._seed * 2**20 + trial.number))
        return {name: options[i] for (name, options), i in zip(self._options.items(), choices[0].tolist(), strict=True)}

    def _could_have_drawn(self, trial: FrozenTrial) -> bool:
        return all(name in trial.params and trial.params[name] in options for name, options in self._options.items())

    def _learn(self, batch: list[FrozenTrial], seen: list[FrozenTrial]) -> None:
        """A trial's advantage is its rank among the recent ones, which a pruned trial has too."""
        recent = list(map(_sort_key, seen[-4 * _BATCH :]))
        ranks = [np.mean([(own > other) - (own < other) for other in recent]) for own in map(_sort_key, batch)]
        advantage = torch.tensor(ranks, dtype=torch.float32)[:, None]
        choices = torch.tensor([[o.index(each.params[name]) for name, o in self._options.items()] for each in batch])
        before = self._controller(choices)[1].detach()
        for _ in range(_PASSES):
            _, logs, entropy = self._controller(choices)
            ratio = (logs - before).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage)
            self._optimiser.zero_grad()
            (-gain - _ENTROPY * entropy).mean().backward()
            self._optimiser.step()


def _sort_key(trial: FrozenTrial) -> tuple[bool, bool, int, float]:
    allowed = max(trial.constraints.values(), default=0) <= 0
    complete = trial.state == TrialState.COMPLETE
    return allowed, complete, 0 if complete else trial.last_step or 0, trial.value or 0


def _options(distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low = distribution.low
    high = distribution.high
    step = distribution.step
    levels = (np.geomspace if distribution.log else np.linspace)(low, high, _LEVELS)
    on_steps = low + ((levels - low) / step).round() * step if step else levels
    return list(np.unique(on_steps.clip(low, high).astype(type(low))).tolist())
