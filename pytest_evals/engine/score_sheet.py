"""What a trial's scorers gave, and how that is written into the trial's record."""

from collections.abc import Sequence
from typing import Any

from pytest_evals.agents.metrics import mean_metrics, shared_name
from pytest_evals.agents.recording import Recording
from pytest_evals.agents.usage import total_usage
from pytest_evals.engine.callers import CaseTimeout
from pytest_evals.engine.tracebacks import ends_the_run, is_skip, note_error
from pytest_evals.errors import EvalsError
from pytest_evals.scoring.score import Score, score_value
from pytest_evals.store.records import Trial
from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot


class ScoreSheet:
    """Collects scorers' results as they arrive, from any thread and in any order.

    Attributes:
        order: The names in the order in which the record is to list them.
        values: What each scorer returned, not yet checked.
        errors: What each scorer raised. That costs its own score and no other.
        recording: Sees every call of a judge, also one whose score the user's code then changes.
    """

    __slots__ = ("_secrets", "errors", "order", "recording", "values")

    def __init__(self, order: Sequence[str], secrets: Secrets) -> None:
        self.order = order
        self.values: dict[str, Any] = {}
        self.errors: dict[str, BaseException] = {}
        self.recording = Recording()
        self._secrets = secrets

    def add_error(self, name: str, error: BaseException) -> None:
        """An error that concerns more than this one scorer is raised again."""
        if ends_the_run(error) or is_skip(error) or isinstance(error, CaseTimeout):
            raise error
        self.errors[name] = error

    def stored_text(self, text: str) -> str:
        return Snapshot(self._secrets).text(text)

    def write_to(self, record: Trial) -> BaseException | None:
        """Add the results so far to those that the record has. Return the first error, if any.

        The record gets new dicts, so it may be a shallow copy of another.
        """
        earlier, record.scores = record.scores, {}
        detailed: dict[str, Score] = {}
        first_error = None
        for name in self.order:
            error = self.errors.get(name)
            if name in self.values:
                value = self.values[name]
                try:
                    record.scores[name] = score_value(value)
                except Exception as invalid:
                    error = invalid
                if isinstance(value, Score):
                    detailed[name] = value
            elif name in earlier:
                record.scores[name] = earlier[name]
            if error is not None:
                note_error(record, error, "scorer", self._secrets, scorer=name)
                first_error = first_error or error
        self._write_tokens(record, detailed)
        if self.recording.relevant:
            record.relevant = Snapshot(self._secrets).value(self.recording.relevant)
        if self.recording.metrics:
            clash = self._write_metrics(record)
            first_error = first_error or clash
        if detailed or self.recording.verdicts:
            self._write_reasons_and_replies(record, detailed)
        return first_error

    def _write_metrics(self, record: Trial) -> EvalsError | None:
        ours, earlier = mean_metrics(self.recording.metrics, self._secrets), record.metrics or {}
        recorded_by = self.recording.metric_owners.copy()
        owners = {self._secrets.mask(name): owner for name, owner in recorded_by.items()}
        earlier_owners = record.scorer_metrics or {}
        for name in sorted(ours.keys() & earlier.keys()):
            if earlier_owners.get(name) != owners.get(name, ""):
                note_error(record, error := shared_name(name), "scorer", self._secrets)
                return error
        record.metrics, record.scorer_metrics = earlier | ours, earlier_owners | owners
        return None

    def _write_tokens(self, record: Trial, scores: dict[str, Score]) -> None:
        """One call of unknown size makes the total unknown."""
        spent = self.recording.judged.copy()
        own_judges = [
            score.usage
            for score in scores.values()
            if (score.usage or score.reply is not None) and not score.is_counted
        ]
        recorded = self.recording.usage
        if recorded or own_judges:
            spent.append(total_usage(own_judges) or recorded)
        if spent:
            if record.judge_usage or record.judge_replies:
                spent.append(record.judge_usage)
            record.judge_usage = total_usage(spent)

    def _write_reasons_and_replies(self, record: Trial, scores: dict[str, Score]) -> None:
        record.reasons = record.reasons | {
            name: self.stored_text(score.reason) for name, score in scores.items() if score.reason
        }
        for name, score in (scores | self._inner_judges(scores)).items():
            if score.reply is not None:
                replies = record.judge_replies or {}
                record.judge_replies = replies | {name: self.stored_text(score.reply)}
            if score.unreadable:
                record.unreadable += (name,)

    def _inner_judges(self, scores: dict[str, Score]) -> dict[str, Score]:
        """The scores of judges that the user's code turned into plain numbers, by judge.

        The gate could not tell otherwise that such a judge is down. If the code asked a judge
        again, one reply that could be read is enough.
        """
        verdicts = self.recording.verdicts.copy()
        if not verdicts:
            return {}
        best = {score.judge: score for score in verdicts}
        best |= {score.judge: score for score in verdicts if not score.unreadable}
        listed = {score.judge for score in scores.values()}
        return {self.stored_text(str(judge)): best[judge] for judge in best if judge not in listed}
