"""Find the spans that show the same work, as two instrumentations of one call do."""

from collections.abc import Callable, Iterator

from pytest_evals.agents.spans.documents import Retrieval
from pytest_evals.agents.spans.operation import WORK, Operation
from pytest_evals.agents.spans.reading import fill_in


class SpanTree:
    """A case's operations in the order of their starts, with each piece of work once.

    Two spans are one piece of work if one lies inside the other, as a client's call does inside a
    framework's. Instrumentations often miss each other's spans and start traces of their own, so
    two spans are also one if they come from different instrumentations, overlap in time, and have
    the same id or, failing that, the same content. The one that started first stands for both.
    """

    def __init__(self, operations: list[Operation]) -> None:
        self.operations = sorted(operations, key=lambda one: one.start)
        # The id of a span that was folded into another leads to that other.
        self._by_span = {one.span: one for one in operations}
        self._folded_into: dict[Operation, Operation] = {}
        self._fold_nested_models()
        self._demote_nested_retrievals()
        for is_same in (_has_same_id, _has_same_content):
            self._fold_overlapping(is_same)

    def parent(self, operation: Operation) -> Operation | None:
        return next(self.ancestors(operation), None)

    def ancestors(self, operation: Operation) -> Iterator[Operation]:
        """The nearest comes first. The parents are the spans' own, so they form no circle."""
        passed = {operation}
        own = self._by_span.get(operation.parent or "")
        while own is not None:
            if (standing := self._standing_for(own)) not in passed:
                passed.add(standing)
                yield standing
            own = self._by_span.get(own.parent or "")

    def _standing_for(self, operation: Operation) -> Operation:
        while operation in self._folded_into:
            operation = self._folded_into[operation]
        return operation

    def _enclosing_work(self, operation: Operation) -> Operation | None:
        return next((one for one in self.ancestors(operation) if one.kind in WORK), None)

    def _fold_nested_models(self) -> None:
        inside: dict[Operation, list[Operation]] = {}
        for one in self.operations:
            if one.kind == "model" and (outer := self._enclosing_work(one)) is not None:
                inside.setdefault(outer, []).append(one)
        # The innermost come first, so that what they tell is passed on outwards.
        for outer, inner in reversed(inside.items()):
            if outer.kind != "model":
                continue
            if len(inner) == 1 and inner[0].kind == "model":
                # The inner span is nearer to the provider, whose count it has.
                outer.usage = inner[0].usage or outer.usage
                self._fold(inner[0], outer)
            else:
                outer.kind = "other"  # It is a router, or tried again. The calls inside it count.
        self._drop_folded()

    def _demote_nested_retrievals(self) -> None:
        """Retrievers inside another, as of an ensemble or a reranker, only give it candidates."""
        for one in self.operations:
            if one.kind == "retrieval" and any(o.kind == one.kind for o in self.ancestors(one)):
                one.kind = "other"

    def _fold_overlapping(self, is_same: Callable[[Operation, Operation], bool]) -> None:
        running: list[Operation] = []
        for one in self.operations:
            if one.kind not in WORK:
                continue
            running = [other for other in running if other.end >= one.start]
            for other in running:
                is_candidate = other.kind == one.kind and other.scopes.isdisjoint(one.scopes)
                if is_candidate and is_same(other, one):
                    self._fold(one, other)
                    break
            else:
                running.append(one)
        self._drop_folded()

    def _fold(self, duplicate: Operation, kept: Operation) -> None:
        fill_in(kept, duplicate)
        kept.scopes |= duplicate.scopes
        if duplicate.kind == "tool":  # A framework may catch the error that the tool's span has.
            kept.failure = kept.failure or duplicate.failure
        self._folded_into[duplicate] = kept

    def _drop_folded(self) -> None:
        self.operations = [one for one in self.operations if one not in self._folded_into]


def _has_same_id(one: Operation, other: Operation) -> bool:
    is_same_tool = one.kind != "tool" or one.name == other.name
    return one.id is not None and one.id == other.id and is_same_tool


def _has_same_content(one: Operation, other: Operation) -> bool:
    if _differ(one.id, other.id):
        return False
    if one.kind == "tool":
        # The arguments are no guide, as one span has the model's and another the converted ones.
        return one.name == other.name
    if one.kind == "retrieval":
        return Retrieval(one.query, one.documents).may_be(Retrieval(other.query, other.documents))
    if one.usage is not None and other.usage is not None:
        return one.usage == other.usage
    # Without a sign that they are one, the call that has no count must leave the total unknown.
    return one.text is not None and one.text == other.text


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
