"""Continues traces if OpenTelemetry's API is installed, and otherwise does nothing."""

import contextlib
from collections.abc import Iterator, Mapping

from ._events import Completion, Event, partition_of, subject_of
from ._partition import PartitionID

try:
    from opentelemetry import propagate, trace
except ImportError:
    _INSTALLED = False
else:
    _INSTALLED = True


class SendSpan:
    """The span of one attempt, a child of the current one. `headers` carries it to the worker."""

    def __init__(self, partition: PartitionID) -> None:
        self.headers: dict[str, str] = {}
        self._span = None
        if _INSTALLED:
            attributes = _attributes("send", f"raw.{partition.tokens}.end", partition.fields)
            tracer = trace.get_tracer("sinkworker")
            self._span = tracer.start_span("send raw", kind=trace.SpanKind.PRODUCER, attributes=attributes)
            propagate.inject(self.headers, trace.set_span_in_context(self._span))

    def end(self, failure: str | None = None) -> None:
        if self._span is None:
            return
        if failure:
            self._span.set_attribute("error.type", failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()
        self._span = None


@contextlib.contextmanager
def process_span(event: Event, headers: Mapping[str, str]) -> Iterator[None]:
    """Run a loader's handler in a span that continues the trace of an event."""
    if not _INSTALLED:
        yield
        return
    subject = subject_of(event)
    fields = {"run_id": event.run_id} if isinstance(event, Completion) else partition_of(event).fields
    with trace.get_tracer("sinkworker").start_as_current_span(
        "process " + ".".join(subject.split(".", 2)[:2]),
        context=propagate.extract({name.lower(): value for name, value in headers.items()}),
        kind=trace.SpanKind.CONSUMER,
        attributes=_attributes("process", subject, fields),
    ):
        yield


def _attributes(operation: str, subject: str, fields: Mapping[str, str]) -> dict[str, str]:
    return {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": subject,
        **{f"sinkworker.{name}": value for name, value in fields.items()},
    }
