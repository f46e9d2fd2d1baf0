"""pytest's protocol for a case, where its usual one round of set-up, call and teardown is wrong."""

import pytest
from _pytest.runner import call_and_report

from pytest_evals.session.nodes import CaseItem


class FreshFixtures:
    """Gives each try of a case its own function-scoped fixtures, and no case a second chance.

    A repeat or a retry must not find what the try before it left in a database. So the item goes
    through set-up, call and teardown once for each try, and only the last round is reported.

    Taking the protocol also takes it from pytest-rerunfailures, whose reruns would roll a case
    again until it passed.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._may_rerun = hasattr(config.option, "reruns")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not (isinstance(item, CaseItem) and (self._may_rerun or item.parent.fixtures.per_case)):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        is_first = True
        while _run_round(item, nextitem, is_first=is_first):
            is_first = False
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def _run_round(item: CaseItem, nextitem: pytest.Item | None, *, is_first: bool) -> bool:
    """Set up, call and tear down. True if the case needs another round."""
    log = item.ihook.pytest_runtest_logreport
    setup = call_and_report(item, "setup", log=False)
    if is_first or not setup.passed:
        log(report=setup)
    if setup.passed:
        call = call_and_report(item, "call", log=False)
        if not item.has_tries_left:
            log(report=call)
    if item.has_tries_left:
        # Naming the class as what comes next keeps the fixtures of wider scopes alive.
        call_and_report(item, "teardown", log=False, nextitem=item.parent)
    else:
        is_last = item.session.shouldfail or item.session.shouldstop
        call_and_report(item, "teardown", nextitem=None if is_last else nextitem)
    # pytest drops these too, or every case would keep its fixtures' values until the end.
    vars(item).update(_request=False, funcargs=None)
    return item.has_tries_left
