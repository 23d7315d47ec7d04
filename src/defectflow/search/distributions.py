"""Between a declared space, Optuna's distributions, and values for `train` settings."""

import json

from optuna import Trial
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from defectflow.config.space import Range, Settings, Space, Subset
from defectflow.results import JsonObject


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """Translate a space for Optuna. Choices become JSON, since some are lists, and a subset a yes or no per member."""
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
    """Have the sampler draw one parameter into `trial.params`."""
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
    elif isinstance(distribution, IntDistribution):
        trial.suggest_int(name, **vars(distribution))
    else:
        trial.suggest_float(name, **vars(distribution))


def decode(params: JsonObject, space: Space) -> Settings:
    """Turn Optuna's parameters into settings. Drawn numbers keep three digits, so what is shown is what was used."""
    settings: Settings = {}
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


def encode(settings: Settings, space: Space) -> JsonObject:
    """Turn settings into Optuna's parameters, leaving out those that are unset or lie outside the space."""
    params: JsonObject = {}
    for key, values in space.items():
        value = settings[key]
        if isinstance(values, Subset):
            if value is not None:
                params |= {f"{key}.{member}": member in value for member in values.subset}
        elif isinstance(values, Range):
            if _lies_in(values, value):
                params[key] = value
        elif json.dumps(value) in map(json.dumps, values):
            params[key] = json.dumps(value)
    return params


def _lies_in(values: Range, value: object) -> bool:
    if not isinstance(value, int | float) or not values.low <= value <= values.high:
        return False
    return not values.step or round((value - values.low) / values.step, 8).is_integer()
