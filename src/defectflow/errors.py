"""The kinds of failure that are shown as a message, without a traceback."""

import re


class InputError(Exception):
    """The user's settings, paths or data are wrong. Retrying cannot help. Exit code 2."""


class ServiceError(Exception):
    """Something that the job depends on failed or is busy. Exit code 1."""


class OutageError(ServiceError):
    """A server cannot be reached, or fails in a way that may pass. The step is worth trying again."""


def without_passwords(message: object) -> str:
    """Remove the user names and passwords from the URLs in a message, which a library may quote."""
    return re.sub(r"(?<=://)[^/@\s]+@", "", str(message))
