"""Keeping a command's result the last thing that it prints."""

import atexit
import os
import sys


def silence_exit() -> None:
    """Discard what is printed while Python shuts down, such as native libraries' lists of leaked objects.

    Call it as the command ends: exit handlers run latest first, and after any traceback has been printed.
    """
    atexit.register(_discard_output)


def _discard_output() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return  # a result that could not be written must still fail the command, as Python's own last flush will
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):
        os.dup2(nowhere, descriptor)
