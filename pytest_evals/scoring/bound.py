"""The one form in which the engine sees every scorer."""

from collections.abc import Callable
from enum import Flag, auto
from typing import Any, NamedTuple

from pytest_evals.scoring.context import TrialContext


class Reads(Flag):
    """What a scorer reads of a run, which decides whether a stored run can stand in for it.

    The kinds of step and the names of tools are always stored exactly, so they have no flag.
    """

    NOTHING = 0
    #: The output as the Python object that it is, as a user's function gets it.
    OUTPUT_OBJECT = auto()
    #: The output as plain data, through `as_data` or `readings_of`.
    OUTPUT_DATA = auto()
    #: The whole run, with the Python objects in its steps.
    RUN_OBJECT = auto()
    #: The arguments of tool calls, as plain data.
    TOOL_ARGUMENTS = auto()
    #: The documents that were retrieved.
    RETRIEVALS = auto()
    #: The texts of a conversation.
    MESSAGES = auto()
    #: The output of each of its turns.
    REPLIES = auto()


class BoundScorer(NamedTuple):
    """A scorer of any kind, checked and ready to be called on a trial.

    One instance serves every trial of an eval, from many threads at once, and the scorers of a
    trial share its context. So `call` keeps no state, and changes nothing in the context.
    """

    #: Returns what the scorer returned, which may be an awaitable.
    call: Callable[[TrialContext], Any]
    #: The same in every process, and different when an argument that decides scores is.
    description: str
    #: Its key in `Meta.scorers`.
    name: str = ""
    #: Known to return an awaitable without blocking. Others may return one too.
    is_async: bool = False
    #: Built in and pure computation, so it needs no thread.
    quick: bool = False
    #: A case without a reference is an error.
    needs_expected: bool = False
    #: It scores what the target did, so a direct call may give it a run that has an error.
    wants_run: bool = False
    #: It cannot be called without the trial's environment.
    needs_env: bool = False
    #: For a scorer that takes `env`, a hash of its code; empty if that cannot be compared.
    env_code: str | None = None
    #: The fields of a case that it reads.
    fields: tuple[str, ...] = ()
    #: Those of them that it takes for its reference, in place of `Meta.expected_field`.
    reference_fields: tuple[str, ...] = ()
    #: The parts of a run that it reads.
    reads: Reads = Reads.OUTPUT_DATA
    #: For a scorer that also looks at the output's class: given that class's name and the stored
    #: output, whether it is sure to score the stored output as it would the original.
    can_rescore: Callable[[str, object], bool] | None = None
