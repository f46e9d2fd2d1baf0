"""Chained queries over a dataset's rows."""

import heapq
import random
from collections.abc import Callable, Iterator
from itertools import islice
from operator import index
from pathlib import Path
from typing import Any, NamedTuple, overload

from pytest_evals.datasets.case import Case
from pytest_evals.datasets.lookups import Lookup, describe, unknown_field
from pytest_evals.datasets.readers.file import Row
from pytest_evals.datasets.sources import RowSource
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import MAX_CASES
from pytest_evals.values.fields import has_path


class _Step(NamedTuple):
    #: The step as it was written, such as `.filter(level=3)`.
    label: str
    apply: Callable[[Iterator[Row]], Iterator[Row]]
    #: The fields that it looks at.
    fields: tuple[str, ...] = ()


class Query(RowSource):
    """Some of a dataset's cases.

    A query is a source and a chain of steps, each of which turns a stream of rows into another.
    Each method gives a new query with one more step. Nothing is read or checked until the query is
    iterated, and the source is read afresh each time.
    """

    def __init__(self, source: RowSource, steps: tuple[_Step, ...] = ()) -> None:
        self._source = source
        self._steps = steps

    def all(self) -> "Query":
        return self

    def filter(self, /, **lookups: Any) -> "Query":
        """The cases that meet every lookup."""
        return self._select("filter", lookups)

    def exclude(self, /, **lookups: Any) -> "Query":
        """The cases that `filter` with these lookups would drop."""
        return self._select("exclude", lookups) if lookups else self

    def sample(self, n: int, seed: int = 0) -> "Query":
        """`n` random cases, or all if there are fewer, in the dataset's order."""
        label = f".sample({describe(n)}, seed={describe(seed)})"
        return self._then(_Step(label, lambda rows: self._sample(rows, n, seed)))

    def __iter__(self) -> Iterator[Case]:
        return map(Case, self._rows())

    def __len__(self) -> int:
        return sum(1 for _ in self._to_the_end(self._rows()))

    def __bool__(self) -> bool:
        return next(self._rows(), None) is not None

    @overload
    def __getitem__(self, key: int) -> Case: ...

    @overload
    def __getitem__(self, key: slice) -> "Query": ...

    def __getitem__(self, key: int | slice) -> "Case | Query":
        if isinstance(key, slice):
            bounds = ["" if end is None else str(end) for end in (key.start, key.stop, key.step)]
            label = f"[{':'.join(bounds).removesuffix(':')}]"
            return self._then(_Step(label, lambda rows: self._slice(rows, key)))
        for case in self[index(key) : index(key) + 1 or None]:
            return case
        raise IndexError(f"{self._name()} has no case at index {key}.")

    def __repr__(self) -> str:
        return f"<Query {self._name()}>"

    def _name(self) -> str:
        return self._source._name() + "".join(step.label for step in self._steps)

    def _path(self) -> Path | None:
        return self._source._path()

    def _rows(self) -> Iterator[Row]:
        rows = self._source._rows()
        if fields := [field for step in self._steps for field in step.fields]:
            rows = self._with_fields(rows, fields)
        for step in self._steps:
            rows = step.apply(rows)
        return rows

    def _then(self, step: _Step) -> "Query":
        return Query(self._source, (*self._steps, step))

    def _select(self, method: str, written: dict[str, Any]) -> "Query":
        lookups = [Lookup(key, wanted) for key, wanted in written.items()]

        def select(rows: Iterator[Row]) -> Iterator[Row]:
            for lookup in lookups:
                lookup.check()
            dropped_in_a_row = 0
            for row in rows:
                if all(lookup.matches(row) for lookup in lookups) == (method == "filter"):
                    dropped_in_a_row = 0
                    yield row
                else:
                    dropped_in_a_row += 1
                    if dropped_in_a_row == MAX_CASES + 1:
                        self._refuse_if_endless()

        label = f".{method}({', '.join(map(str, lookups))})"
        return self._then(_Step(label, select, tuple(lookup.field for lookup in lookups)))

    def _with_fields(self, rows: Iterator[Row], fields: list[str]) -> Iterator[Row]:
        """Hold rows back until each field was seen, so that a cap cannot hide a misspelling."""
        held = []
        for row in rows:
            held.append(row)
            fields = [field for field in fields if not has_path(row, field)]
            if not fields or len(held) > MAX_CASES:
                break
        if fields and held:
            raise unknown_field(self._source._name(), fields[0], held)
        yield from held
        yield from rows

    def _sample(self, rows: Iterator[Row], n: int, seed: int) -> Iterator[Row]:
        if type(n) is not int or n < 0 or type(seed) is not int:
            raise DeclarationError(
                f"{self._source._name()}: sample() takes a count of 0 or more and a whole number "
                f"as its seed, not {describe(n)} and {describe(seed)}."
            )
        # random() is the one method that Python promises to keep the same across versions.
        draw = random.Random(seed).random
        drawn = heapq.nsmallest(n, enumerate(self._to_the_end(rows)), key=lambda _: draw())
        return (row for _, row in sorted(drawn))

    def _slice(self, rows: Iterator[Row], key: slice) -> Iterator[Row]:
        try:
            key.indices(0)
        except (TypeError, ValueError) as error:
            raise DeclarationError(f"{self._source._name()}: {error}.") from None
        if any(end is not None and end < 0 for end in (key.start, key.stop, key.step)):
            return iter(list(self._to_the_end(rows))[key])
        return islice(rows, key.start, key.stop, key.step)

    def _to_the_end(self, rows: Iterator[Row]) -> Iterator[Row]:
        """The same rows, for a caller that would never stop reading an endless source."""
        for count, row in enumerate(rows):
            if count == MAX_CASES:
                self._refuse_if_endless()
            yield row

    def _refuse_if_endless(self) -> None:
        """Only a file is sure to end."""
        if self._path() is None:
            raise DeclarationError(
                f"{self._name()} read over {MAX_CASES:,} rows without coming to an end. "
                f"Take a slice first, as in {self._source._name()}.objects[:1000]."
            )
