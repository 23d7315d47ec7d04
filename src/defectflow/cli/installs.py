"""Telling the full install from the small one, which has the same package without the flows and their libraries."""

from importlib.util import find_spec

from defectflow.errors import InputError

FULL = "defectflow"
SMALL = "defectflow-line"
_INSTALL_FULL = "in a clone of Defectflow's repository, 'pip install --constraint constraints.txt .'"


def is_full() -> bool:
    """Tell whether the full distribution is installed."""
    return find_spec("defectflow_flows") is not None


def require_full(what: str, instead: str = "") -> None:
    """Refuse `what` unless the full install is here and whole. `instead` is a sentence on what works without it."""
    if not is_full():
        raise InputError(
            f"{what} needs the full install, and this is the small one. {instead}{' ' if instead else ''}"
            f"To get the full one, run 'pip uninstall {SMALL}' and then, {_INSTALL_FULL}."
        )
    _require_one_release()


def _require_one_release() -> None:
    """Both distributions write the same files, so two releases in one environment leave a mixture of them."""
    from importlib.metadata import distributions

    releases = {name: found.version for name in (FULL, SMALL) for found in distributions(name=name)}
    if len(set(releases.values())) > 1:
        raise InputError(
            f"{FULL} {releases[FULL]} and {SMALL} {releases[SMALL]} are both installed, and one has overwritten the "
            f"other's files. The full install has every command, so run 'pip uninstall {FULL} {SMALL}' and then, "
            f"{_INSTALL_FULL}."
        )
