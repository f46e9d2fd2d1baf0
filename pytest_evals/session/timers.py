"""pytest-timeout's timer, for a case that runs on pytest's own thread."""

from typing import Any

import pytest

from pytest_evals.engine.callers import Caller


class TimedCaller(Caller):
    """Stops the timer while it waits for a rate limit. Each try gets the whole limit."""

    def __init__(self, item: pytest.Item, settings: Any) -> None:
        self._item = item
        self._settings = settings

    async def back_off(self, seconds: float, refusals: int) -> None:
        hooks = self._item.ihook
        hooks.pytest_timeout_cancel_timer(item=self._item)
        await super().back_off(seconds, refusals)
        hooks.pytest_timeout_set_timer(item=self._item, settings=self._settings)
