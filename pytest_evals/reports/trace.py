"""A trial's trace as every format shows it."""

from functools import cached_property
from typing import NamedTuple

from pytest_evals.reports import conversation, figures, waterfall
from pytest_evals.reports.conversation import Event, Turn
from pytest_evals.reports.retrieval import Ranking, Retrievals
from pytest_evals.reports.text import one_line
from pytest_evals.store.records import Declaration, Trial


class ShownStep(NamedTuple):
    kind: str
    name: str
    # Its duration, or "".
    took: str
    # (key, value) for the rest of the step, a user's own keys included.
    parts: list[tuple[str, object]]
    ranking: Ranking | None


class ShownTrace:
    """One trial's steps, and the three ways in which they are arranged.

    Each value of a step is shown in one place. What the turns, a ranking or the waterfall draws is
    left out of the step's `parts`, and all else is in them.

    Attributes:
        turns: The conversation, or an empty list if the trial is none.
        retrievals: The rankings, and the relevant documents that they lack.
        waterfall: The steps on a time axis.
    """

    def __init__(self, trial: Trial, declaration: Declaration) -> None:
        self._trial = trial
        self.turns = conversation.turns_of(trial, declaration)
        self.retrievals = Retrievals(trial)
        self.waterfall = waterfall.Waterfall(trial)

    def step(self, index: int) -> ShownStep:
        step = self._trial.trace[index]
        ranking = self.retrievals.of_step(step)
        parts = self._parts(index, {"documents"} if ranking else set())
        return ShownStep(*self.heading(index), parts, ranking)

    def heading(self, index: int) -> tuple[str, str, str]:
        """A step's kind, name and duration."""
        step = self._trial.trace[index]
        duration = waterfall.duration(step)
        took = "" if duration is None else figures.seconds(duration)
        return one_line(step.get("type", "step")), one_line(step.get("name", "")), took

    def events(self, turn: Turn) -> list[ShownStep]:
        """What the assistant did in a turn. Its replies are steps of the kind "assistant"."""
        return [self._event(event) for event in turn.events if not self._is_blank(event)]

    def place(self, index: int) -> str:
        """Where a row of the waterfall is to be found: in which turn, or at which number."""
        return self._turn_titles[index] if self.turns else f"{index + 1}."

    @cached_property
    def _turn_titles(self) -> dict[int | None, str]:
        return {event.index_in_trace: turn.title for turn in self.turns for event in turn.events}

    def _parts(self, index: int, drawn: set[str]) -> list[tuple[str, object]]:
        step = self._trial.trace[index]
        drawn = {"type", "name", *drawn, *self.waterfall.drawn_keys(index)}
        if step.get("type") == "retrieval":
            drawn.add("recorded")
        if waterfall.duration(step) is not None:
            drawn.add("duration")
        if self._trial.messages and type(step.get("turn")) is int:
            drawn.add("turn")
        return [
            (one_line(key), value)
            for key, value in step.items()
            if key not in drawn and value not in (None, "")
        ]

    def _event(self, event: Event) -> ShownStep:
        reply, index = event
        if index is None:
            return ShownStep("assistant", "", "", [("content", reply)], None)
        if reply is None:
            return self.step(index)
        parts = [("content", reply), *self._parts(index, {"content"})]
        return ShownStep("assistant", *self.heading(index)[1:], parts, None)

    def _is_blank(self, event: Event) -> bool:
        """A model call that only asked for tools, or a span in the waterfall, adds nothing."""
        reply, index = event
        if reply is not None or index is None:
            return False
        kind = self._trial.trace[index].get("type")
        is_frame = kind == "model" or (kind == "span" and bool(self.waterfall.rows))
        return is_frame and not self._parts(index, set())
