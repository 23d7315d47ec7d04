"""The step that checks a record for drift, and writes its page. It works in the small install."""

import hashlib
import socket
from dataclasses import replace
from pathlib import Path

from defectflow.errors import InputError
from defectflow.files import write_atomically
from defectflow.monitoring.drift.analysis import analyse
from defectflow.monitoring.drift.findings import drift_result
from defectflow.monitoring.drift.streams import read_streams
from defectflow.recording.reader import Record
from defectflow.report.drift_page import drift_page
from defectflow.results.drift import DriftResult
from defectflow.runtime.card import ModelError

FOLDER = "monitor"
"""In a record, for all that `monitor` writes."""
_PAGE_FILE = "drift.html"


def record_key(folder: Path) -> str:
    """Return a short text that tells a record from those in other folders and on other machines."""
    return hashlib.sha256(repr((socket.gethostname(), str(folder.resolve()))).encode()).hexdigest()[:8]


def monitor(folder: Path, page: Path | None = None, since: float | None = None) -> DriftResult:
    """Check the parts in a record, from the time `since` on. A page that cannot be written does not hide the answer."""
    if page and page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--page takes the name of an .html file, not {page}.")
    with Record(folder) as record:
        try:
            analyses = [analyse(record, stream) for stream in read_streams(record, since)]
        except ModelError as error:
            raise InputError(f"A model in {folder} cannot be read. {error}") from error
        result = drift_result(record, analyses)
        text = drift_page(record, result, analyses)
    path = (page or folder / FOLDER / _PAGE_FILE).resolve()
    try:
        write_atomically(path, text)
    except OSError as error:
        return replace(result, report_error=f"{path} cannot be written: {error.strerror}. --page names another place.")
    return replace(result, report=str(path))
