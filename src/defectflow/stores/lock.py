"""A lock for all who share one MLflow registry.

An alias has no compare-and-set, but of two who create a registered model of one name, exactly one succeeds. So the lock
is a registered model, which its holder deletes again.
"""

import random
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from defectflow.errors import OutageError

LEASE = 60.0
"""Seconds after which a lock that has stayed the same is taken to be a dead process's. No two clocks are compared."""
_WORKING_SHARE = 0.25  # of the lease; the rest is for the last request, with its retry


def registered(client: MlflowClient, name: str) -> RegisteredModel | None:
    """Return the registered model of this name, or None if there is none."""
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


@contextmanager
def exclusive(client: MlflowClient, name: str) -> Iterator[Callable[[], None]]:
    """Hold the lock of this name. Yields a check, to call before each write that needs the lock to be held still."""
    token = secrets.token_hex(6)
    watched = None
    since = 0.0
    while True:
        asked = time.monotonic()
        try:
            client.create_registered_model(name, description=token)
            break
        except MlflowException as error:
            # The second is MLflow's answer if the lock goes while it is looking up what the name collides with.
            if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "RESOURCE_DOES_NOT_EXIST"):
                raise
        holder = _holder(client, name)
        if holder == token:  # the answer was lost, and the request repeated
            break
        if holder != watched:
            watched = holder
            since = time.monotonic()
        elif holder and time.monotonic() - since > LEASE:
            with exclusive(client, f"{name}.{holder}"):  # or a second breaker could delete the first one's new lock
                _release(client, name, holder)
        time.sleep(random.uniform(0.05, 0.3))

    def require_held() -> None:
        if time.monotonic() - asked > _WORKING_SHARE * LEASE:
            raise OutageError("MLflow answers too slowly to change the champion safely. It is as it was.")

    try:
        yield require_held
    finally:
        with suppress(MlflowException):  # the lease ends it anyway
            _release(client, name, token)


def _holder(client: MlflowClient, name: str) -> str | None:
    model = registered(client, name)
    return model.description if model else None


def _release(client: MlflowClient, name: str, token: str) -> None:
    if _holder(client, name) == token:
        client.delete_registered_model(name)
