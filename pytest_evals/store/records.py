"""The records of a run. Encoded as JSON, they are the artifact.

A field without a default is always written; one that holds its default is left out.
"""

from collections import Counter
from typing import Any, Literal, TypeAlias, TypedDict

from msgspec import Struct, field
from msgspec.structs import replace

FORMAT = 1
# When a baseline "started": it holds no time, so the same results give the same bytes.
NO_TIME = "1970-01-01T00:00:00+00:00"
# The "file" of an eval that was declared in a notebook, at a prompt or in `python -c`.
NO_FILE = "<interactive>"

Status: TypeAlias = Literal["passed", "failed", "errored", "undecided", "skipped"]
Stage: TypeAlias = Literal["fixture", "environment", "user", "target", "scorer"]
# Who or what ended a conversation.
Ending: TypeAlias = Literal["user", "max_turns"]
RegressionRule: TypeAlias = Literal["any", "significant"]

# One step of a trace. "type" is "model" (with "content"), "tool" (with "name" and, where known,
# "arguments", "result" and "error"), "retrieval" (with "documents" in rank order, each a dict with
# "id", "text" or both, and "recorded" if `record_retrieval` gave them), "note" or "reasoning" (both
# with "content"), or "span" (with "name"), which only encloses others. A user's own keys are kept.
# A model step that was read from a span may lack "content". A note with "unknown" says which counts
# the spans could not give.
#
# Where they are known, a step also has these:
# - "start" and "duration", in seconds. The trial's first call of the target starts at 0.
# - "span", which names the step, and "parent", the "span" of the step inside which it ran.
# - "turn", in a conversation: the number of the user's message that it answers, from 1. In a
#   returned list of messages, the steps of the last turn have none.
Step: TypeAlias = dict[str, Any]


class Message(TypedDict):
    """What the user or the assistant said in a conversation, without any tool traffic."""

    role: Literal["user", "assistant"]
    content: str


class Usage(Struct, frozen=True):
    """Tokens spent. Where they are unknown there is no Usage, never one of zeros."""

    input_tokens: int
    output_tokens: int

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


class Original(Struct, kw_only=True, omit_defaults=True, gc=False):
    """What scorers could see of a trial that its stored output and trace do not show."""

    # The class of an output that was not plain JSON.
    output_class: str | None = None
    # Each form in which built-in scorers read such an output. It is empty if the stored output
    # is the only one, and None if the forms could not be stored.
    readings: list[Any] | None = None
    # The class of what the target returned, if the output was read from it, as from an SDK's
    # response.
    result_class: str | None = None
    # The run held more than plain JSON, such as an object as a tool's result.
    typed_trace: bool = False
    # Built-in scorers read the arguments of a tool call otherwise than they are stored.
    typed_arguments: bool = False
    # The retrieved documents, or a conversation's texts, were masked or cut.
    altered_retrievals: bool = False
    altered_messages: bool = False
    # Some replies of a conversation were structures, which are stored as text.
    typed_replies: bool = False
    # The attributes that were set on the Eval's instance when predict() returned.
    attributes: tuple[str, ...] = ()


class Trial(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One call of the target, scored."""

    status: Status
    output: Any
    scores: dict[str, float]
    reasons: dict[str, str]
    # A traceback or a message.
    error: str | None
    # Seconds in the target and the scorers, without waits for a rate limit.
    duration: float
    trace: list[Step]
    trial: int = 0
    # The target's share of the duration; None if it gave no output.
    latency: float | None = None
    errored_in: Stage | None = None
    # Why the case was skipped or left undecided.
    note: str | None = None
    # The target gave an AgentRun; `tools_used` stays None if it could not tell.
    agent_run: bool = False
    # The target returned the answer alone, and the run was made from what it recorded or thought.
    bare_answer: bool = False
    tools_used: list[str] | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    judge_usage: Usage | None = None
    # Raw replies by scorer name, and the scorers whose reply could not be read.
    judge_replies: dict[str, str] | None = None
    unreadable: tuple[str, ...] = ()
    # How the stored output or trace differs from the real one: "cut", "masked", "converted".
    altered: tuple[str, ...] = ()
    # The output was not a JSON value (a pydantic model, say), though its content is whole.
    retyped: bool = False
    # None if the stored output and trace are all that a scorer could see.
    original: Original | None = None
    # A rescore refused the stored output, as it could score otherwise than the real one.
    unscorable: bool = False
    retries: int = 0
    # Taken from an earlier run by --eval-resume or --eval-rescore, with no call of the target.
    reused: bool = False
    # The conversation, if the eval has a `Meta.user` or the target returned a list of messages.
    messages: list[Message] | None = None
    # None unless a `Meta.user` held the conversation to its end.
    ended: Ending | None = None
    # The simulated user's tokens, and whether some call of it gave no count.
    user_usage: Usage | None = None
    user_usage_unknown: bool = False
    # The mean of the values that `record_metric` was given, by name.
    metrics: dict[str, float] | None = None
    # For each of those that a scorer recorded, that scorer. A rescore drops it with the score.
    scorer_metrics: dict[str, str] | None = None
    # The grade of each document that retrieval scorers took for relevant, by id.
    relevant: dict[str, float] | None = None
    # For each score that was read from the environment, what identifies the scorer's code.
    env_scorers: dict[str, str] | None = None


class CaseResult(Trial, kw_only=True, omit_defaults=True, gc=False):
    """A case's outcome.

    With repeats, `trials` holds them all; scores are their means, duration, usage and cost their
    sums, and the rest shows the first trial whose status is the case's.
    """

    id: str
    input: Any
    expected: Any
    # The key of the eval it belongs to, and its place among that eval's available cases.
    eval: str = ""
    position: int = 0
    # Hash of input and reference: a case whose digest differs in another run was edited.
    digest: str = ""
    # Hash of the whole row, which must be unchanged for a result to be reused.
    row_digest: str = ""
    # Hash of each field that `select` took for a reference.
    reference_digests: dict[str, str] | None = None
    # Hash of each other field, by a hash of its name, if an environment or a user took the case.
    field_digests: dict[str, str] | None = None
    groups: dict[str, str] | None = None
    trials: list[Trial] | None = None
    # Under pytest, the end of what a case that did not pass printed and logged.
    captured: str | None = None

    @property
    def all_trials(self) -> list[Trial]:
        return self.trials or [self]

    def is_edit_of(self, other: "CaseResult") -> bool:
        """Whether the input differs from that of the other run's case, or a reference of both."""
        if self.digest != other.digest:
            return True
        ours, theirs = self.reference_digests, other.reference_digests
        return bool(
            ours and theirs and any(ours[key] != theirs[key] for key in ours.keys() & theirs)
        )

    @property
    def was_run(self) -> bool:
        return self.status != "skipped" and self.errored_in != "fixture"


class MetricBound(Struct, frozen=True, omit_defaults=True):
    """A gate on a metric or a scorer's mean."""

    metric: str
    minimum: float | None = None
    maximum: float | None = None


class Declaration(Struct, kw_only=True, omit_defaults=True):
    """An eval's options as data. Code is described by name, never by repr."""

    dataset: str = ""
    target: str = ""
    scorers: dict[str, str] = {}
    input_field: str = "input"
    expected_field: str | None = None
    case_id_field: str | None = None
    # One bar for the mean of all scores, or a bar for each scorer that is named.
    threshold: float | dict[str, float] = 1.0
    required: tuple[str, ...] = ()
    repeats: int = 1
    min_passes: int = 1
    min_pass_rate: float | None = None
    gates: tuple[MetricBound, ...] = ()
    metrics: tuple[str, ...] = ()
    group_by: tuple[str, ...] = ()
    price: tuple[float, float] | None = None
    # The eval may be skipped as a whole without failing a gate.
    optional: bool = False
    environment: str | None = None
    user: str | None = None
    opentelemetry: bool = False

    def threshold_of(self, scorer: str) -> float | None:
        """The bar that a scorer's scores are set against. None if it is only reported."""
        return self.threshold.get(scorer) if isinstance(self.threshold, dict) else self.threshold

    @property
    def scorer_names(self) -> list[str]:
        """`scorers` also notes an overridden score() or decide(), which gives no score itself."""
        return [name for name in self.scorers if name not in ("score()", "decide()")]


class Group(Struct, kw_only=True):
    """The cases that share one value of a `group_by` field, skipped ones aside."""

    total: int
    passed: int
    pass_rate: float
    interval: tuple[float, float]


class ScoreChange(Struct):
    """A scorer's mean over the paired cases that it scored on both sides."""

    before: float
    after: float
    count: int


class Comparison(Struct, kw_only=True, omit_defaults=True):
    """One eval against another run of it, or against its first variant, paired by case id."""

    broke: list[str]
    fixed: list[str]
    # Two-sided. None if the cases were chosen by their earlier outcome, as by --lf.
    p_value: float | None
    # One-sided, for "it got worse", before any correction across evals.
    p_worse: float | None
    test: Literal["mcnemar", "sign-flip"]
    paired: int
    # The baseline's uuid, or the first variant's name.
    against: str
    # Pass rates over the paired cases.
    before: float
    after: float
    added: list[str] = []
    removed: list[str] = []
    edited: list[str] = []
    # The edited cases that passed before and no longer do.
    edited_broke: list[str] = []
    # How many of the paired, edited and removed cases passed before; and of the removed alone.
    passed_before: int = 0
    removed_passed: int = 0
    score_changes: dict[str, ScoreChange] = {}
    # Option name to its value before and after.
    declaration_changes: dict[str, tuple[Any, Any]] = {}
    # So few cases are paired that a real drop could not be told from noise.
    too_small: bool = False
    # Cases that the baseline has no result for, as it was incomplete or narrowed.
    baseline_gaps: int = 0
    # Why the baseline's results for this eval measure nothing, if that is so.
    baseline_fault: str | None = None


class PooledTest(Struct, kw_only=True):
    """All of a run's comparisons with its baseline as one, with changes summed by input."""

    # How many inputs got worse, and how many got better.
    worse: int
    better: int
    # One-sided, before any correction.
    p_worse: float


class MissingEval(Struct, kw_only=True, omit_defaults=True):
    """An eval or variant that the baseline has results for, and that a run did not find."""

    key: str
    title: str
    # Its file skipped itself as it was imported.
    skipped: bool = False
    optional: bool = False


class Scope(Struct, kw_only=True, omit_defaults=True):
    """Where a run looked for evals, and what it found. Paths start at the project's root."""

    # Folders, files and node ids.
    paths: list[str]
    # The key of every eval found there, whether it was then selected or not.
    collected: list[str]
    # Files and folders that pytest was told to ignore.
    ignored: list[str] = []
    # Files and folders that skipped themselves as they were imported.
    skipped: list[str] = []
    # Those of them that are named like eval files, and so are taken to hold evals.
    skipped_eval_files: list[str] = []


class EvalResult(Struct, kw_only=True, omit_defaults=True):
    """One eval, or one variant of it. `total` counts results, skipped ones included."""

    name: str
    # The declaring file, from the project root, with forward slashes.
    file: str
    available: int
    selected: int
    total: int
    passed: int
    failed: int
    errored: int
    undecided: int
    skipped: int
    # None where every case was skipped, or none finished.
    pass_rate: float | None
    interval: tuple[float, float] | None
    mean_scores: dict[str, float]
    # How many cases stand behind each mean.
    score_counts: dict[str, int]
    # None is a figure that is unknown.
    metrics: dict[str, Any]
    declaration: Declaration
    cases: list[CaseResult]
    variant: str | None = None
    description: str = ""
    # pytest's node id of the class, from which `case_node_id` builds each case's.
    node_id: str = ""
    groups: dict[str, dict[str, Group]] = {}
    unreadable: int = 0
    comparison: Comparison | None = None
    # A baseline was given, and it lacks this eval.
    new: bool = False
    variant_comparison: Comparison | None = None
    concurrency: int = 1
    # Hash of the plain values that the target was made with. In older runs it covers code too.
    code_digest: str = ""
    # The dataset's file, from the project root. Editing it does not count as changing the code.
    dataset_file: str | None = None
    # Paid work that is kept for --eval-resume, and is not among `cases`: outputs that wait for
    # their scores, trials of a case that did not finish, and results of the resumed run that this
    # one did not reach. A later record of a trial overrides an earlier one.
    unfinished: list[CaseResult] = field(default_factory=list, name="spare")
    # Only older runs have this count of the cases in `unfinished`.
    unreached: int = 0

    @classmethod
    def empty(
        cls, name: str, file: str, declaration: Declaration, **fields: object
    ) -> "EvalResult":
        """An eval with no results yet."""
        blank = cls(
            name=name,
            file=file,
            declaration=declaration,
            available=0,
            selected=0,
            total=0,
            passed=0,
            failed=0,
            errored=0,
            undecided=0,
            skipped=0,
            pass_rate=None,
            interval=None,
            mean_scores={},
            score_counts={},
            metrics={},
            cases=[],
        )
        return replace(blank, **fields)

    @property
    def label(self) -> str:
        return self.name if self.variant is None else f"{self.name}[{self.variant}]"

    @property
    def is_wholly_skipped(self) -> bool:
        return 0 < self.total == self.skipped

    @property
    def ran_whole(self) -> bool:
        """Whether every case of the eval has a result, as opposed to a selection of them."""
        return self.total >= self.available

    @property
    def key(self) -> str:
        """What tells this eval from every other, within a run and across runs."""
        return f"{self.file}::{self.label}"


class Gate(Struct):
    """The verdict. `passed` is true exactly when there is no reason to fail."""

    passed: bool
    reasons: list[str]


class GitState(Struct, omit_defaults=True):
    """The repository as a run found it."""

    commit: str | None
    # A tracked file differed from the commit, or there was an untracked Python file.
    dirty: bool
    # Hash of each tracked file that differed from the commit, by path.
    changes: dict[str, str] = {}


class FileState(Struct, omit_defaults=True):
    """A file as a run found it."""

    digest: str
    # Hash of each environment variable that the file names and that was set, secrets aside.
    variables: dict[str, str] = {}


class Inputs(Struct):
    """The project's files that a run imported or opened, by path."""

    # None marks a file that the run wrote to, which is therefore never compared.
    files: dict[str, FileState | None]


class Run(Struct, kw_only=True, omit_defaults=True):
    """Everything one `pytest --evals` or `evaluate()` produced."""

    format: int
    uuid: str
    status: Literal["complete", "incomplete"]
    # ISO 8601, in UTC.
    started: str
    gate: Gate
    evals: list[EvalResult]
    duration: float = 0.0
    name: str | None = None
    tags: list[str] = []
    notes: str | None = None
    git: GitState | None = None
    # None in a baseline, and in a run that was stored before inputs were recorded.
    inputs: Inputs | None = None
    # Narrowed by -k, -m, --lf or a node id.
    partial: bool = False
    # Narrowed by how the cases fared last time, as by --lf.
    chosen_by_outcome: bool = False
    scope: Scope | None = None
    # (2, 4) for --eval-shard 2/4. A shard's `available` counts the whole eval.
    shard: tuple[int, int] | None = None
    min_pass_rate: float | None = None
    fail_on_regression: RegressionRule | None = None
    # What went wrong outside the cases, such as an interrupt. Each fails the gate.
    problems: list[str] = []
    # One of those is that two modules shared a name, so no result of this run may be reused.
    has_module_clash: bool = False
    # What had changed when this run, or one whose outputs it holds, was resumed by force.
    resumed_despite: list[str] = []
    # The resumed run's evals that this one did not select, kept for the next resume.
    unselected: list[EvalResult] = []
    # What the comparison with the baseline found beyond each eval's own figures.
    missing: list[MissingEval] = []
    pooled: PooledTest | None = None
    # Uuids of other runs.
    baseline: str | None = None
    resumed_from: str | None = None
    # Only older runs have this, from when one resume could draw on several runs.
    also_resumed: list[str] = []
    rescored_from: str | None = None
    merged_from: list[str] = []

    @property
    def dataset_files(self) -> set[str]:
        evals = (*self.evals, *self.unselected)
        return {result.dataset_file for result in evals if result.dataset_file}

    def add_inputs(self, seen: Inputs) -> None:
        """A file keeps the state in which it was first seen, unless it has been written to."""
        if self.inputs is None:
            self.inputs = Inputs({})
        for name, state in seen.files.items():
            if state is None or name not in self.inputs.files:
                self.inputs.files[name] = state

    def titles(self) -> dict[str, str]:
        """Each eval's title, by key: its label, with its file only if the label is not unique."""
        uses = Counter(result.label for result in self.evals)
        return {one.key: one.key if uses[one.label] > 1 else one.label for one in self.evals}

    def title(self, result: EvalResult) -> str:
        """One eval's title. This reads every eval, so in a loop use `titles`."""
        return self.titles()[result.key]
