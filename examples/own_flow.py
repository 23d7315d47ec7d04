"""Retrain as one step of your own Prefect flow, and act on the outcome.

    python own_flow.py welds

`welds` is a project. Its labels are read from `welds/data`, so fetch new ones in a task before `run`.
The flow uses your Prefect server, or a temporary one if you have none.
"""

import sys

from prefect import flow, task

from defectflow.errors import InputError
from defectflow_flows.release import run


@task
def tell_quality_team(message: str) -> None:
    """Put your mail or chat client here."""
    print(message)


@flow
def nightly(project: str) -> None:
    """Retrain if anything has changed, and say what became of it."""
    try:
        result = run(project)
    except InputError as error:  # the data or a setting is wrong, so trying again would not help
        tell_quality_team(f"The run was stopped. {error}")
        raise

    reasons = " ".join(result["reasons"])
    match result["outcome"]:
        case "promoted":
            tell_quality_team(f"Version {result['version']} is the new champion.")
        case "inconclusive":
            tell_quality_team(f"Version {result['version']} needs a decision. {reasons} See {result['report']}")
        case "rejected":
            tell_quality_team(f"The new model was rejected. {reasons} See {result['report']}")
        case "unchanged":
            print(f"Nothing has changed. The champion is version {result['champion']}.")


if __name__ == "__main__":
    nightly(sys.argv[1])
