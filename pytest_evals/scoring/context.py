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
