"""The two kinds of failure that are shown as a message, without a traceback."""


class InputError(Exception):
    """The user's settings, paths or data are wrong. Retrying cannot help. Exit code 2."""


class ServiceError(Exception):
    """Something that the job depends on failed or is busy. Exit code 1."""
