"""Give each span that starts to the case that it belongs to.

No provider is set or changed. The SDK's `Tracer.start_span` is wrapped instead, which reaches every
provider, global or not and whenever it is made, and also shows the spans that a sampler drops.
A span processor could do neither, and adding one makes some providers drop their own exporter.
"""

import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from time import monotonic, time_ns
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, Tracer, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from pytest_evals.agents.observers import Method, wrap

_LONGEST_WAIT, _PAUSE = 2.0, 0.005
# A logging callback that is queued as a call returns gets to run within this many turns of a loop.
_LOOP_TURNS = 8


class SpanCollector:
    """The spans of one call of a target. They are live, so one that is still open can be read.

    A span belongs to the case whose context it starts in, or to the case that has its parent.
    The second rule is how the spans of a server in another thread arrive, by `traceparent`.
    """

    def __init__(self) -> None:
        #: When the call began, by the clock of spans.
        self.began = time_ns()
        #: Each span, with the time at which it was made. The start that it states may be earlier.
        self.spans: list[tuple[ReadableSpan, int]] = []
        #: The spans that started meanwhile where no case is known. Any may be this case's.
        self.strays: list[ReadableSpan] = []
        #: Whether a sampler has dropped any of the case's spans.
        self.has_unsampled = False

    def open(self) -> None:
        _open.add(self)

    def close(self) -> None:
        _open.discard(self)

    async def wait(self, sleep: Callable[[float], Awaitable[None]]) -> None:
        """Give open spans time to end. A server ends its span after it has sent the response."""
        self.open()
        try:
            for _ in range(_LOOP_TURNS):
                await sleep(0)
            deadline = monotonic() + _LONGEST_WAIT
            # The list may grow meanwhile, and the loop then takes in the new spans.
            for span, _ in self.spans:
                while span.end_time is None and monotonic() < deadline:
                    await sleep(_PAUSE)
        finally:
            self.close()

    def _add(self, span: trace.Span) -> None:
        _owners[span.get_span_context().span_id] = self
        if isinstance(span, ReadableSpan):
            self.spans.append((span, time_ns()))
        else:
            self.has_unsampled = True


# The recording of the context in which a span starts: its collector, and whether it expects work.
# Only a target's recording has a collector.
Place: TypeAlias = tuple[SpanCollector | None, bool]


_open: set[SpanCollector] = set()
# By span id. An entry lasts as long as its case does.
_owners: WeakValueDictionary[int, SpanCollector] = WeakValueDictionary()
# The spans of judges, fixtures and the like, by id. Their children are no strays.
_outsiders: WeakValueDictionary[int, trace.Span] = WeakValueDictionary()
# It is true in every context that descends from the run's own, and so not in a bare thread.
_is_runs_context = ContextVar("evals_is_runs_context", default=False)
_installing = threading.Lock()


def install(current: Callable[[], Place | None]) -> None:
    """Start to follow spans. `current` gives None in a context that has no recording."""
    _is_runs_context.set(True)
    with _installing:
        _wrap_tracers(current)


@cache
def _wrap_tracers(current: Callable[[], Place | None]) -> None:
    def followed(start: Method) -> Method:
        def start_span(
            tracer: Tracer, name: str, context: Context | None = None, *rest: Any, **options: Any
        ) -> object:
            span = start(tracer, name, context, *rest, **options)
            parent = trace.get_current_span(context).get_span_context()
            # A tracer that is switched off makes no span, and hands back the parent's context.
            if span.get_span_context() not in (None, parent):
                _assign(span, parent.span_id if parent else 0, current())
            return span

        return start_span

    wrap(Tracer, "start_span", followed)
    proxy: Any = trace.ProxyTracer
    users_tracer = proxy._tracer.fget

    def tracer_or_stand_in(self: Any) -> object:
        tracer = users_tracer(self)
        if _open and tracer is self._noop_tracer:
            return _stand_in(self._instrumenting_module_name)
        return tracer

    proxy._tracer = property(tracer_or_stand_in)


def _assign(span: trace.Span, parent_id: int, place: Place | None) -> None:
    owner = _owners.get(parent_id)
    # A server's task keeps the context that it was started in, so a parent says more. But a parent
    # may be left over from a case that has ended, and a judge that a target calls is no part of it.
    is_outsider = _is_runs_context.get() or parent_id in _outsiders
    if place is not None:
        collector, expects_work = place
        is_outsider = expects_work
        if owner not in _open or (expects_work and collector is None):
            # A task that outlives the call in which it was started may work for any case by now.
            owner = collector if expects_work or collector in _open else None
    if owner is not None:
        owner._add(span)
    elif is_outsider:
        _outsiders[span.get_span_context().span_id] = span
    elif isinstance(span, ReadableSpan):
        for collector in _open.copy():
            collector.strays.append(span)


@cache
def _stand_in(name: str) -> trace.Tracer:
    """A tracer for as long as the user has set no provider. Its spans are exported nowhere."""
    limits = SpanLimits(max_span_attributes=SpanLimits.UNSET)
    provider = TracerProvider(
        ALWAYS_ON, Resource.get_empty(), shutdown_on_exit=False, span_limits=limits
    )
    return provider.get_tracer(name)
