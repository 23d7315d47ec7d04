"""Between a declared space, Optuna's distributions, and values for `train` settings."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from defectflow.config.space import Range, Space, Subset


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """Choices are held as JSON, since some are lists. A subset is a yes or no for each member."""
    found: dict[str, BaseDistribution] = {}
    for key, values in space.items():
        if isinstance(values, Subset):
            found |= {f"{key}.{member}": CategoricalDistribution((False, True)) for member in values.subset}
        elif not isinstance(values, Range):
            found[key] = CategoricalDistribution(list(map(json.dumps, values)))
        elif isinstance(values.low, int):
            found[key] = IntDistribution(values.low, int(values.high), values.log, int(values.step or 1))
        else:
            found[key] = FloatDistribution(values.low, values.high, values.log, values.step)
    return found


def suggest(trial: Trial, name: str, distribution: BaseDistribution) -> None:
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
    elif isinstance(distribution, IntDistribution):
        trial.suggest_int(name, **vars(distribution))
    else:
        trial.suggest_float(name, **vars(distribution))


def decode(params: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """Drawn numbers keep three digits, so that the value that is shown is the one that was used."""
    settings: dict[str, Any] = {}
    for key, values in space.items():
        if isinstance(values, Subset):
            settings[key] = [member for member in values.subset if params[f"{key}.{member}"]]
        elif not isinstance(values, Range):
            settings[key] = json.loads(params[key])
        else:
            exact = isinstance(values.low, int)
            short = params[key] if exact else float(f"{params[key]:.{10 if values.step else 3}g}")
            settings[key] = min(max(short, values.low), values.high)
    return settings


def encode(settings: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """The parameters of those `settings` that lie in the space."""
    params: dict[str, Any] = {}
    for key, values in space.items():
        value = settings[key]
        if isinstance(values, Subset):
            params |= {f"{key}.{member}": member in value for member in values.subset} if value is not None else {}
        elif isinstance(values, Range):
            with suppress(TypeError):  # it may be unset
                on_a_step = not values.step or round((value - values.low) / values.step, 8).is_integer()
                params |= {key: value} if values.low <= value <= values.high and on_a_step else {}
        elif json.dumps(value) in map(json.dumps, values):
            params[key] = json.dumps(value)
    return params
