"""Telling a webhook how an unattended run ended, or that a line has drifted."""

import html
import json
import os
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from defectflow.errors import InputError, OutageError, ServiceError, without_passwords
from defectflow.results import to_json
from defectflow.results.drift import TITLES, Episode, StationDrift, clock
from defectflow.results.run import RunResult
from defectflow.results.webhook import DriftMessage, FailureMessage, Message, OutcomeMessage

VARIABLE = "DEFECTFLOW_WEBHOOK_URL"
_TIMEOUT = 8
_PAUSES = (2, 6)  # seconds
_MAX_ERROR = 2000


def webhook() -> str | None:
    """Return the webhook's URL, if one is set. It is a secret, so it is no setting and appears in no message."""
    url = os.environ.get(VARIABLE, "").strip()
    if url and not (url.startswith(("http://", "https://")) and url.isascii() and url.isprintable() and " " not in url):
        raise InputError(f"{VARIABLE} must be a URL that starts with http:// or https://, without spaces.")
    return url or None


def outcome_message(model: str, result: RunResult) -> OutcomeMessage:
    """Make the message for a run that reached its end."""
    report = result.report_url or Path(result.report).as_uri()
    remedy = f" Likeliest remedy: {result.remedies[0].message}" if result.remedies else ""
    return OutcomeMessage(
        text=_inert(f"{model}: {result.outcome}.{remedy} Report: {report}"),
        model=model,
        report=report,
        outcome=result.outcome,
        last_outcome=result.last_outcome,
        version=result.version,
        dataset=result.dataset,
        test=result.test,
        reasons=result.reasons,
        training=result.training,
        remedies=result.remedies,
    )


def failure_message(model: str, error: object, what: str = "the run") -> FailureMessage:
    """Make the message for a run that failed or was stopped."""
    cause = without_passwords(error)[:_MAX_ERROR]
    return FailureMessage(text=_inert(f"{model}: {what} failed. {cause}"), model=model, error=cause)


def drift_message(station: StationDrift, episode: Episode, record: Path, page: str | None) -> DriftMessage:
    """Make the message for an episode of drift, which may already be over."""
    if episode.until is None:
        how = " ".join(
            signal.summary for signal in station.signals if signal.drifted and signal.name in episode.signals
        )
        text = f"the line has drifted since {clock(episode.since)}. {how}"
    else:
        how = ", ".join(TITLES[name] for name in episode.signals)
        text = f"the line had drifted from {clock(episode.since)} to {clock(episode.until)}, and is back ({how})."
    report = Path(page).as_uri() if page else None
    return DriftMessage(
        text=_inert(f"{station.title}: {text}" + (f" Report: {report}" if report else "")),
        model=station.model or record.resolve().name,
        station=station.station,
        record=str(record.resolve()),
        report=report,
        episode=episode,
    )


def notify(message: Message) -> None:
    """Send `message` to the webhook, if there is one. After an outage it is tried again."""
    url = webhook()
    if url is None:
        return
    for pause in _PAUSES:
        with suppress(OutageError):
            _post(url, message)
            return
        time.sleep(pause)
    _post(url, message)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """urllib follows "moved permanently" with a GET that has no body, and would report a lost message as sent."""

    def http_error_301(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, message: Message) -> None:
    request = urllib.request.Request(url, json.dumps(to_json(message)).encode(), {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(_Redirects).open(request, timeout=_TIMEOUT).close()
    except urllib.error.HTTPError as error:
        kind = OutageError if error.code >= 500 or error.code == 429 else ServiceError
        advice = f" It has moved, so put its new address into {VARIABLE}." if error.code < 400 else ""
        raise kind(f"The webhook answered {error.code}.{advice}") from None
    except Exception as error:
        raise OutageError(f"The webhook cannot be reached ({type(error).__name__}).") from None


def _inert(text: str) -> str:
    """Chat tools read <...> as a mention or a link."""
    return html.escape(text, quote=False)
