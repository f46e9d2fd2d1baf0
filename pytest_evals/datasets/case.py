"""One row of a dataset."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pytest_evals.datasets.field_hints import missing_field_hint
from pytest_evals.values.fields import MISSING, value_at


class _ColumnFirst:
    """A Mapping method that gives way to a column of its name, even one spelt `Items`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, case: "Case | None", owner: type) -> Any:
        if case is not None and self._name in case:
            return case[self._name]
        return getattr(Mapping, self._name).__get__(case, owner)


class Case(Mapping[str, Any]):
    """A row, read as `case.question` or `case["question"]`; `vars(case)` is the row as a dict.

    A dotted path, as in `case["turns.0.text"]`, reaches inside the row.
    A column called `items`, `keys`, `values` or `get` hides the method of that name.
    """

    if not TYPE_CHECKING:  # Type checkers go on seeing the methods of Mapping.
        get = _ColumnFirst()
        items = _ColumnFirst()
        keys = _ColumnFirst()
        values = _ColumnFirst()

    def __init__(self, row: dict[str, Any]) -> None:
        object.__setattr__(self, "__dict__", row)

    def __getitem__(self, name: str) -> Any:
        row = self.__dict__
        if name in row:
            return row[name]
        if isinstance(name, str) and (value := value_at(row, name)) is not MISSING:
            return value
        error = _MissingField(name)
        error.row = row
        raise error

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(str(error)) from None

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(
            f"A case is read-only, so {name!r} cannot be changed. Use a copy: `dict(vars(case))`."
        )

    __delattr__ = __setattr__

    def __iter__(self) -> Iterator[str]:
        return iter(self.__dict__)

    def __len__(self) -> int:
        return len(self.__dict__)

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == (other.__dict__ if isinstance(other, Case) else other)

    def __reduce__(self) -> tuple[object, ...]:
        return Case, (dict(self.__dict__),)

    def __repr__(self) -> str:
        return f"Case({self.__dict__!r})"


class _MissingField(KeyError):
    """Builds its message only when it is shown. The hint is slow, and `in` and `get` need none."""

    # The row is not among the arguments, which a repr of the error would print.
    row: dict[str, Any]

    def __str__(self) -> str:
        (name,) = self.args
        return f"This case has no field {name!r}. {missing_field_hint(self.row, str(name))}"
