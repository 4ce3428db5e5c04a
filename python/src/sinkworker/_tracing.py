"""Continues traces if OpenTelemetry's API is installed, and otherwise does nothing."""

import contextlib
from collections.abc import Mapping

from ._events import Completion, Event, partition_of, subject_of
from ._partition import PartitionID

try:
    from opentelemetry import propagate, trace
except ImportError:
    _INSTALLED = False
else:
    _INSTALLED = True
    _tracer = trace.get_tracer("sinkworker")  # It follows a provider that is set later.


class SendSpan:
    """The span of one attempt, a child of the current one. `headers` carries it to the worker."""

    def __init__(self, partition: PartitionID) -> None:
        self.headers: dict[str, str] = {}
        self._span = None
        if _INSTALLED:
            attributes = _attributes("send", f"raw.{partition.tokens}.end", partition.fields)
            self._span = _tracer.start_span("send raw", kind=trace.SpanKind.PRODUCER, attributes=attributes)
            carrier: dict[str, str] = {}
            propagate.inject(carrier, trace.set_span_in_context(self._span))
            # Some propagators pass on baggage as it came, and a line break in it would begin another header.
            self.headers = {name: value for name, value in carrier.items() if f"{name}{value}".isprintable()}

    def end(self, failure: str | None = None) -> None:
        if self._span is None:
            return
        if failure:
            self._span.set_attribute("error.type", failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()
        self._span = None


def process_span(event: Event, headers: Mapping[str, str]) -> contextlib.AbstractContextManager[object]:
    """Run a loader's handler in a span that continues the trace of an event."""
    if not _INSTALLED:
        return contextlib.nullcontext()
    subject = subject_of(event)
    fields = {"run_id": event.run_id} if isinstance(event, Completion) else partition_of(event).fields
    span = _tracer.start_span(
        "process " + ".".join(subject.split(".", 2)[:2]),
        context=propagate.extract({name.lower(): value for name, value in headers.items()}),
        kind=trace.SpanKind.CONSUMER,
        attributes=_attributes("process", subject, fields),
    )
    return trace.use_span(span, end_on_exit=True)


def _attributes(operation: str, subject: str, fields: Mapping[str, str]) -> dict[str, str]:
    return {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": subject,
        **{f"sinkworker.{name}": value for name, value in fields.items()},
    }
