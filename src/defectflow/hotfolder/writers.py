"""Asking the system whether a program still has a file open for writing."""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.CreateFileW.restype = wintypes.HANDLE
    _READ = wintypes.DWORD(0x80000000)
    _SHARE_ALL_BUT_WRITING = 5
    _OPEN_EXISTING = 3
    _SHARING_VIOLATION = 32

    def is_being_written(path: Path) -> bool | None:
        """Tell whether a file is open for writing, on any machine. None if the system does not say."""
        handle = _KERNEL.CreateFileW(str(path), _READ, _SHARE_ALL_BUT_WRITING, None, _OPEN_EXISTING, 0, None)
        if handle == wintypes.HANDLE(-1).value:
            return True if ctypes.get_last_error() == _SHARING_VIOLATION else None
        _KERNEL.CloseHandle(wintypes.HANDLE(handle))
        return False

elif sys.platform == "linux":
    import fcntl
    import signal

    def is_being_written(path: Path) -> bool | None:
        """Tell whether a file is open for writing, by whether a lease is given. None for another user's file."""
        try:
            with path.open("rb", buffering=0) as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would kill us
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return True if isinstance(error, BlockingIOError) else None
        return False

else:

    def is_being_written(path: Path) -> bool | None:
        """Return None, since this system does not say."""
        return None


def can_see_writers(folder: Path) -> bool:
    """Try whether `is_being_written` is right in a folder. Linux calls every file on some shares open."""
    if sys.platform == "win32":
        return True
    with suppress(OSError), NamedTemporaryFile(dir=folder, prefix=".", suffix=".tmp", delete=False) as trial:
        path = Path(trial.name)
        trial.close()
        is_right = is_being_written(path) is False
        path.unlink()
        return is_right
    return False
