import asyncio
import functools
import re
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pytest_evals import DeclarationError
from pytest_evals.agents.targets import resolve_target


async def shout(text, mark="!"):
    return text.upper() + mark


class Counter:
    def __init__(self):
        self.calls = 0

    def run(self, text):
        self.calls += 1
        return self.calls


class AsyncCallable:
    async def __call__(self, text):
        return text.upper() + "!"


class Static:
    @staticmethod
    def predict(text):
        return text.upper() + "!"


class NeedsKey:
    def __init__(self, key):
        self.key = key

    def run(self, text): ...


class NeedsPath:
    @classmethod
    def load(cls, path): ...

    def predict(self, text): ...


def streaming(text):
    yield text


async def streaming_async(text):
    yield text


def finish(result):
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


@pytest.mark.parametrize(
    ("obj", "is_async", "name"),
    [
        (shout, True, "shout"),
        (functools.partial(shout, mark="!"), True, "shout"),
        (functools.wraps(shout)(lambda text: shout(text)), False, "shout"),
        (functools.cache(Static.predict), False, "Static.predict"),
        (AsyncCallable, True, "AsyncCallable"),
        (AsyncCallable(), True, "AsyncCallable"),
        (AsyncCallable().__call__, True, "AsyncCallable.__call__"),
        (Static, False, "Static"),
        (Static(), False, "Static"),
        (SimpleNamespace(run=shout), True, "SimpleNamespace"),
        (Mock(return_value="HI!"), False, "Mock"),
        ({"hi": "HI!"}.get, False, "dict.get"),
    ],
)
def test_kinds_of_target(obj, is_async, name):
    target = resolve_target(obj)
    assert (finish(target.call("hi")), target.is_async, target.name) == ("HI!", is_async, name)


def test_a_generator_function_is_a_target():
    assert list(resolve_target(streaming).call("hi")) == ["hi"]
    assert not resolve_target(streaming).is_async
    assert resolve_target(streaming_async).is_async
    assert resolve_target(functools.partial(streaming_async)).is_async


def test_a_class_is_fresh_for_each_call_and_an_instance_is_shared():
    fresh, shared = resolve_target(Counter), resolve_target(Counter())
    assert [fresh.call("a"), fresh.call("a"), shared.call("a"), shared.call("a")] == [1, 1, 1, 2]


@pytest.mark.parametrize(
    ("obj", "why"),
    [
        (lambda: 1, "cannot be called with one input"),
        (lambda a, b: 1, "'b'"),
        (lambda a, *, model: 1, "'model'"),
        (Counter.run, "'text'"),
        (NeedsKey, "NeedsKey() needs arguments"),
        (NeedsPath, "NeedsPath.load() needs arguments"),
        ("helpdesk.Assistant", "type str cannot be run"),
        (SimpleNamespace(key="sk-secret"), "no run(), predict() or __call__()"),
        (SimpleNamespace, "The class SimpleNamespace cannot be run"),
    ],
)
def test_what_cannot_run_is_refused_with_the_function_to_write(obj, why):
    with pytest.raises(DeclarationError, match=re.escape(why)) as caught:
        resolve_target(obj)
    assert "    def target(question):\n        return " in str(caught.value)
    assert "sk-secret" not in str(caught.value)


@pytest.mark.parametrize("style", ["returns an instance", "fills the class", "fills itself"])
def test_a_model_is_loaded_once_at_its_first_call(style):
    loads = []

    def load(owner):
        loads.append(owner)
        time.sleep(0.01)
        owner.weight = 2
        return {"returns an instance": Model(), "fills itself": True}.get(style)

    class Model:
        def predict(self, number):
            return number * self.weight

    Model.load = load if style == "fills itself" else classmethod(load)
    target = resolve_target(Model)
    assert not loads
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(target.call, range(8))) == list(range(0, 16, 2))
    assert len(loads) == 1


@pytest.mark.parametrize(("async_load", "async_predict"), [(1, 1), (1, 0), (0, 1)])
def test_loading_never_blocks_the_loop(async_load, async_predict):
    loads, sync_threads = [], []

    def load(self):
        loads.append(self)
        sync_threads.append(threading.current_thread())

    async def aload(self):
        loads.append(self)
        await asyncio.sleep(0.01)

    def predict(self, text):
        sync_threads.append(threading.current_thread())
        return text

    async def apredict(self, text):
        return text

    methods = {"load": (load, aload)[async_load], "predict": (predict, apredict)[async_predict]}
    target = resolve_target(type("Model", (), methods))

    async def sweep():
        return await asyncio.gather(*map(target.call, "abc"))

    assert asyncio.run(sweep()) == ["a", "b", "c"]
    assert len(loads) == 1
    assert threading.current_thread() not in sync_threads


def test_a_failed_load_is_not_repeated():
    class Model(Static):
        load = Mock(side_effect=OSError("no weights"))

    target, depths = resolve_target(Model), []
    for _ in range(5):
        with pytest.raises(OSError, match="no weights") as caught:
            target.call("a")
        depths.append(len(traceback.extract_tb(caught.value.__traceback__)))
    assert Model.load.call_count == 1
    assert depths[1] == depths[4]


def test_a_load_that_was_rate_limited_is_tried_again():
    class RateLimitError(Exception): ...

    class Model(Static):
        load = Mock(side_effect=[RateLimitError(), None])

    target = resolve_target(Model)
    with pytest.raises(RateLimitError):
        target.call("hi")
    assert target.call("hi") == "HI!"
