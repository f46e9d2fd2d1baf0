"""A run cut down to what a later comparison needs, as a file fit to commit.

The same results always give the same bytes, and each case is one line, so that the diff of a
new baseline shows just the cases that changed.
"""

import hashlib
import uuid
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from pytest_evals.analysis.metrics import LATENCY_METRICS
from pytest_evals.analysis.recorded import recorded_figures
from pytest_evals.analysis.usable import refuse_forced, why_no_baseline
from pytest_evals.errors import EvalsError
from pytest_evals.store.error_summary import error_summary
from pytest_evals.store.records import FORMAT, NO_TIME, CaseResult, EvalResult, Gate, Run, Trial

_LONGEST_TEXT = 400


def encode_baseline(run: Run) -> bytes:
    _check_whole(run)
    evals = _lines([_encode_eval(result) for result in sorted(run.evals, key=attrgetter("key"))])
    digest = hashlib.blake2b(evals, digest_size=16).digest()
    header = Run(
        format=FORMAT,
        uuid=str(uuid.UUID(bytes=digest, version=4)),
        status="complete",
        started=NO_TIME,
        gate=Gate(run.gate.passed, sorted(run.gate.reasons)),
        evals=[],
        name="baseline",
        min_pass_rate=run.min_pass_rate,
    )
    return _encode_ending_with(header, "evals", evals) + b"\n"


def _check_whole(run: Run) -> None:
    refuse_forced(run)
    refusal = f"Run {run.uuid[:8]} cannot be a baseline"
    if run.status != "complete":
        raise EvalsError(f"{refusal}: it is incomplete. Finish it with --eval-resume.")
    if run.shard is not None:
        raise EvalsError(f"{refusal}: it is one shard, so partial. Merge the shards first.")
    if run.partial or any(result.total < result.available for result in run.evals):
        raise EvalsError(f"{refusal}: it is partial. Run again without -k, --lf or a node id.")
    if all(result.total == result.skipped for result in run.evals):
        raise EvalsError(f"{refusal}: it holds no results.")
    for result in run.evals:
        if fault := why_no_baseline(result):
            raise EvalsError(
                f"{refusal}: in {run.title(result)}, {fault}, so no regression could show against "
                "it. Fix the cause, and run again."
            )


def _encode_eval(result: EvalResult) -> bytes:
    cases = sorted(result.cases, key=attrgetter("id"))
    # Any recorded number may be a time, which would differ in every run.
    times = [*LATENCY_METRICS, *recorded_figures(result)]
    header = replace(
        result,
        cases=[],
        unfinished=[],
        metrics=result.metrics | dict.fromkeys(times),
        comparison=None,
        variant_comparison=None,
        new=False,
        concurrency=1,
        code_digest="",
    )
    return _encode_ending_with(header, "cases", _lines(list(map(_encode_case, cases))))


def _encode_case(case: CaseResult) -> bytes:
    # The id goes first, where a reviewer looks for it.
    fields = msgspec.to_builtins(_small_case(case), order="deterministic")
    return msgspec.json.encode({"id": case.id} | fields)


def _small_case(case: CaseResult) -> CaseResult:
    output = _shortened(case.output)
    # Marked as cut, so that --eval-rescore refuses what is no longer the whole answer.
    altered = case.altered
    if output is not case.output or case.trace or case.agent_run or case.trials:
        altered = tuple(sorted({*altered, "cut"}))
    return CaseResult(
        id=case.id,
        status=case.status,
        output=output,
        scores=case.scores,
        error=case.error and _shortened_text(error_summary(case.error)),
        errored_in=case.errored_in,
        digest=case.digest,
        reference_digests=case.reference_digests,
        altered=altered,
        trials=case.trials and [_small_trial(trial) for trial in case.trials],
        input=None,
        expected=None,
        reasons={},
        duration=0,
        trace=[],
    )


def _small_trial(trial: Trial) -> Trial:
    return Trial(
        status=trial.status,
        trial=trial.trial,
        altered=("cut",),
        output=None,
        scores={},
        reasons={},
        error=None,
        duration=0,
        trace=[],
    )


def _shortened(value: object) -> object:
    """The value itself if it is short, or else the ends of its text or its JSON."""
    if isinstance(value, str):
        return _shortened_text(value)
    text = msgspec.json.encode(value).decode()
    if len(text) <= _LONGEST_TEXT:
        return value
    return _shortened_text(text)


def _shortened_text(text: str) -> str:
    """Both ends of a long text, since an answer often comes last."""
    if len(text) <= _LONGEST_TEXT:
        return text
    end = _LONGEST_TEXT // 2 - 10
    return f"{text[:end]} [...] {text[-end:]}"


def _lines(items: list[bytes]) -> bytes:
    return b"[\n" + b",\n".join(items) + b"\n]"


def _encode_ending_with(record: msgspec.Struct, field: str, encoded: bytes) -> bytes:
    fields = msgspec.to_builtins(record, order="deterministic")
    del fields[field]
    return msgspec.json.encode(fields | {field: msgspec.Raw(encoded)})
