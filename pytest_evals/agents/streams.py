"""A target's answer that arrives in pieces: telling a stream, reading it, and closing it."""

from collections.abc import Awaitable
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from pytest_evals.agents.target import Target

if TYPE_CHECKING:
    from pytest_evals.agents.streamed_answer import StreamedAnswer


def stream_reader(value: object) -> Target | None:
    """If the value is a stream, a way to read it to its end. `call` is to be given the value.

    Call that inside the recording of the call that returned the stream. It gives text for a stream
    of text, and an `AgentRun` for a provider's events.
    """
    # A tracing library's proxy has the methods of both kinds of stream, but the class of only one.
    kind: type = value.__class__
    return _reader_of(kind)


@lru_cache(maxsize=256)
def _reader_of(kind: type) -> Target | None:
    if hasattr(kind, "__anext__") or (_is_manager(kind) and hasattr(kind, "__aenter__")):
        return Target(_read_async, True, "stream")
    if hasattr(kind, "__next__") or (_is_manager(kind) and hasattr(kind, "__enter__")):
        return Target(_read, False, "stream")
    return None


def _is_manager(kind: type) -> bool:
    """Whether it is what a client's `.stream()` gives, which sends its request when entered."""
    return "StreamManager" in kind.__name__


def _read(stream: Any) -> object:
    with ExitStack() as stack:
        if _is_manager(stream.__class__):
            stream = stack.enter_context(stream)
        else:
            stack.callback(_close, stream)
        answer = _new_answer(stream)
        with answer.in_progress():
            for piece in stream:
                # A thread cannot be cancelled, so it has to notice a time-out by itself.
                if answer.is_abandoned:
                    raise TimeoutError("The case ended before its stream did.")
                answer.add(piece)
    return answer.whole()


async def _read_async(stream: Any) -> object:
    async with AsyncExitStack() as stack:
        if _is_manager(stream.__class__):
            stream = await stack.enter_async_context(stream)
        else:
            stack.push_async_callback(_close_async, stream)
        answer = _new_answer(stream)
        with answer.in_progress():
            async for piece in stream:
                answer.add(piece)
    return answer.whole()


def _new_answer(stream: object) -> "StreamedAnswer":
    from pytest_evals.agents.streamed_answer import StreamedAnswer

    return StreamedAnswer(stream)


def _close(stream: Any) -> None:
    # A failure to close must not cost the answer, nor hide the error that ended the stream.
    with suppress(Exception):
        stream.close()


async def _close_async(stream: Any) -> None:
    with suppress(Exception):
        closing = stream.aclose() if hasattr(stream, "aclose") else stream.close()
        if isinstance(closing, Awaitable):
            await closing
