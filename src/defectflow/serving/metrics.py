"""The server's figures for Prometheus. No label takes its value from a client, so their number is bounded."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from defectflow.recording.recorder import Recorder
from defectflow.runtime.records import Verdict
from defectflow.serving.parts import Part
from defectflow.serving.uploads import Load
from defectflow.serving.watching import ModelWatcher

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_REFUSALS = (400, 401, 403, 408, 413, 422, 429)


class Metrics:
    """Counts since the server started, and its state at the moment of asking."""

    def __init__(self, watcher: ModelWatcher, load: Load, recorder: Recorder | None) -> None:
        self._watcher = watcher
        registry = CollectorRegistry()
        self._registry = registry
        disable_created_metrics()  # type: ignore[no-untyped-call]
        ProcessCollector(registry=registry)
        self._parts = Counter("defectflow_parts", "Parts, by verdict.", ["verdict"], registry=registry)
        self._defects = Counter(
            "defectflow_defective_parts",
            "Parts with a defect of this class that counted.",
            ["class"],
            registry=registry,
        )
        self._refusals = Counter(
            "defectflow_refused_requests", "Requests that were refused, by HTTP status.", ["status"], registry=registry
        )
        self._seconds = Histogram(
            "defectflow_inspection_seconds", "From a whole image to its verdict.", buckets=_BUCKETS, registry=registry
        )
        self._model = Info("defectflow_model", "The model being served.", registry=registry)
        self._last = self._gauge("last_part_timestamp_seconds", "When the last part was judged, or 0.")
        following = self._gauge("model_following", "1, or 0 while the last look for a new model failed.")
        following.set_function(lambda: watcher.fault is None)
        self._gauge("requests_in_progress", "Parts being received or judged.").set_function(lambda: load.requests)
        if recorder:
            self._registry.register(_RecordFigures(recorder))
        for verdict in get_args(Verdict):  # a series must be there at 0 for its first rise to show
            self._parts.labels(verdict)
        for status in _REFUSALS:
            self._refusals.labels(status)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"defectflow_{name}", meaning, registry=self._registry)

    def count(self, part: Part, seconds: float | None) -> None:
        """Count a part and its defects. One whose request was refused took no `seconds`."""
        self._parts.labels(part.verdict).inc()
        self._last.set(part.origin.time)
        if seconds is not None:
            self._seconds.observe(seconds)
        for name in {detection["class"] for detection in part.result["detections"] if detection["counted"]}:
            self._defects.labels(name).inc()

    def count_refusal(self, status: int) -> None:
        self._refusals.labels(status).inc()

    def text(self) -> bytes:
        """Return all figures in Prometheus' text format."""
        model = self._watcher.model
        card = model.alone.card
        identity = {key: "" if value is None else str(value) for key, value in model.identity.items()}
        self._model.info(identity | {"checksum": card.sha256})
        for name in set(card.classes) - set(card.good_classes):
            self._defects.labels(name)
        return generate_latest(self._registry)


class _RecordFigures:
    """Reads a recorder's own counts when Prometheus asks."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def collect(self) -> Iterator[Metric]:
        recorder = self._recorder
        yield GaugeMetricFamily("defectflow_recording", "1, or 0 while the record has a fault.", recorder.fault is None)
        yield GaugeMetricFamily("defectflow_record_waiting_parts", "Parts not yet written.", recorder.waiting)
        yield CounterMetricFamily("defectflow_record_lost_parts", "Parts that got no row.", recorder.lost_parts)
        yield CounterMetricFamily("defectflow_record_lost_images", "Images that were not kept.", recorder.lost_images)
