"""Calling a trial's declared scorers, side by side where that saves time."""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from pytest_evals.agents.metrics import no_scorer, running_scorer
from pytest_evals.engine.attempts import Attempts
from pytest_evals.engine.callers import INSTANT_SECONDS, Branch, Caller, is_awaitable
from pytest_evals.engine.score_sheet import ScoreSheet
from pytest_evals.scoring.bound import BoundScorer
from pytest_evals.scoring.context import TrialContext


class _Position:
    """Where one branch stands in a queue of scorers, which other branches may take from too."""

    __slots__ = ("_began", "queue", "scorer")

    def __init__(self, queue: deque[BoundScorer]) -> None:
        self.queue = queue
        #: The scorer that has been taken and has given no result yet. A retry starts with it.
        self.scorer: BoundScorer | None = None
        self._began = 0.0

    def advance(self) -> BoundScorer | None:
        try:
            self.scorer = self.queue.popleft() if self.queue else None
        except IndexError:  # Another branch has just taken the last one.
            self.scorer = None
        self._began = perf_counter()
        return self.scorer

    def name(self) -> str:
        return "" if self.scorer is None else self.scorer.name

    def is_slow(self) -> bool:
        return perf_counter() - self._began > INSTANT_SECONDS


class ScorerCalls:
    """Calls one trial's scorers, and puts their results on its sheet.

    Built-in scorers that only compute are called on the spot. The others run in one branch, in
    order, unless the eval is concurrent. Then each async scorer is a branch of its own. The sync
    ones still start in one branch, and so in one thread, because most are instant and a trip to a
    thread costs far more than they do. If that branch turns out to wait, each scorer that it has
    not reached gets a branch too.

    Scorers that take `env` share the first branch, and so the environment's thread, and run one
    at a time.

    `on_slow_score` is called after a score that took time, and so was probably paid for, if other
    scorers are still to finish. A score read from the environment counts as paid for too, as only
    a new trial could give it again.
    """

    __slots__ = ("_attempts", "_context", "_count", "_env_queue", "_on_slow_score", "_sheet")

    def __init__(
        self,
        context: TrialContext,
        sheet: ScoreSheet,
        attempts: Attempts,
        on_slow_score: Callable[[], None],
    ) -> None:
        self._context = context
        self._sheet = sheet
        self._attempts = attempts
        self._on_slow_score = on_slow_score
        self._env_queue: deque[BoundScorer] | None = None

    async def call(self, scorers: list[BoundScorer], caller: Caller, is_concurrent: bool) -> None:
        self._count = len(scorers)
        shared: deque[BoundScorer] = deque()
        queues = []
        with_env = []
        for scorer in scorers:
            if scorer.env_code is not None:
                with_env.append(scorer)
            elif scorer.quick:
                try:
                    self._sheet.values[scorer.name] = scorer.call(self._context)
                except (Exception, SystemExit) as error:
                    self._sheet.add_error(scorer.name, error)
            elif scorer.is_async and is_concurrent:
                queues.append(deque([scorer]))
            else:
                shared.append(scorer)
        if shared:
            queues.insert(0, shared)
        if with_env:
            self._env_queue = deque(with_env)
            queues.insert(0, self._env_queue)
        if is_concurrent and (len(queues) > 1 or len(shared) > 1):
            await caller.run_branches(
                self._branches(queues), lambda: self._branches([shared] * len(shared))
            )
        else:
            for queue in queues:
                await self._run_branch(queue, caller)

    def _branches(self, queues: list[deque[BoundScorer]]) -> list[Branch]:
        return [partial(self._run_branch, queue) for queue in queues]

    async def _run_branch(self, queue: deque[BoundScorer], caller: Caller) -> None:
        position = _Position(queue)
        running_scorer.set(position.name)
        try:
            while position.advance():
                try:
                    await self._attempts.run(partial(self._try, position, caller), caller)
                except (Exception, SystemExit) as error:
                    # The time limit may pass just as the last scorer returns.
                    if position.scorer is None:
                        raise
                    self._sheet.add_error(position.scorer.name, error)
        finally:
            # A task that is destroyed with its loop ends in another context, where reset() raises.
            running_scorer.set(no_scorer)
        if queue is self._env_queue and self._has_scorers_left():
            self._on_slow_score()

    def _has_scorers_left(self) -> bool:
        return len(self._sheet.values) + len(self._sheet.errors) < self._count

    async def _try(self, position: _Position, caller: Caller) -> None:
        assert position.scorer is not None
        value = await caller.call(partial(self._call_in_a_row, position), position.scorer.is_async)
        if position.scorer is not None:
            self._sheet.values[position.scorer.name] = value
            if position.is_slow() and self._has_scorers_left():
                self._on_slow_score()

    def _call_in_a_row(self, position: _Position) -> Any:
        """Call scorers for as long as they are instant, and return the value of one that is not."""
        scorer = position.scorer
        while scorer is not None:
            value = scorer.call(self._context)
            if scorer.is_async or is_awaitable(value) or position.is_slow():
                return value
            self._sheet.values[scorer.name] = value
            scorer = position.advance()
        return None
