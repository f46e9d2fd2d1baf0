"""Keeping secrets out of what pytest writes by itself: its terminal and its logs."""

from collections.abc import Callable
from logging import LogRecord

import pytest

from pytest_evals.values.secrets import Secrets


class Masking:
    """Wraps the terminal writer and the log handlers, so that their text is masked."""

    def __init__(self, config: pytest.Config, secrets: Secrets) -> None:
        self._config = config
        self._secrets = secrets

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if logging := self._config.pluginmanager.get_plugin("logging-plugin"):
            for handler in (logging.log_cli_handler, logging.log_file_handler):
                handler.format = self._masked_format(handler.format)
        if self._config.pluginmanager.has_plugin("terminalreporter"):
            writer = self._config.get_terminal_writer()
            vars(writer)["write"] = self._masked_write(writer.write)

    @pytest.hookimpl(trylast=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # --full-trace would show each frame's arguments. pytest shortens those, and no mask can
        # recognise what is left of a key.
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter._keyboardinterrupt_memo = excinfo.getrepr(style="short")

    def _mask(self, text: str) -> str:
        self._secrets.refresh_if_stale()
        return self._secrets.mask(text)

    def _masked_format(self, formatted: Callable[[LogRecord], str]) -> Callable[[LogRecord], str]:
        return lambda record: self._mask(formatted(record))

    def _masked_write(self, write: Callable[..., None]) -> Callable[..., None]:
        def masked(text: str, **markup: bool) -> None:
            # Most calls write one progress dot.
            write(self._mask(text) if len(text) > 1 else text, **markup)

        return masked
