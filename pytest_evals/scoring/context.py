"""What a scorer can know about the trial that it scores."""

from typing import Any

from msgspec import Struct

from pytest_evals.agents.run import AgentRun


class TrialContext(Struct, gc=False):
    """One trial, as every bound scorer receives it.

    A scorer that wraps another passes on a changed copy, made with `msgspec.structs.replace`.
    """

    #: What the target did: its output, its trace, the tools that it called and its tokens.
    run: AgentRun
    #: The case's reference, or None if the eval declares no `expected_field`.
    expected: Any
    #: What the target was given.
    input: Any
    #: The dataset's whole row. It is None if a scorer is called directly without one.
    case: Any
    #: The trial's environment, or None if the eval declares none.
    env: Any = None
    #: Whether `run.output` is a part that was picked out of the answer, as by `select`.
    is_part: bool = False
    #: If one reply of a conversation is being scored, as by `every_reply`, its turn.
    turn: int | None = None
