"""Turning a dataset's rows into checked cases with ids, before any target is called."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from typing import Any

import msgspec

from pytest_evals.datasets.field_hints import missing_field_hint
from pytest_evals.datasets.readers.file import Row, misread_header_hint
from pytest_evals.declare.options import Options
from pytest_evals.errors import DeclarationError
from pytest_evals.limits import (
    MAX_CASES,
    MAX_DEPTH,
    MAX_ROW_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    is_too_deep,
)
from pytest_evals.values.fields import MISSING, find_field, value_at, walk, without
from pytest_evals.values.secrets import Secrets, shortened
from pytest_evals.values.snapshot import Snapshot

_encode = msgspec.json.Encoder(order="deterministic").encode
_UNENCODABLE = (TypeError, ValueError, RecursionError, msgspec.EncodeError)


class PlannedCase(msgspec.Struct, gc=False):
    """A row that has been checked, with all that the engine needs to run and store it."""

    id: str
    #: The row's place in the dataset, from 0.
    position: int
    row: Row
    input: Any
    expected: Any
    #: A hash of the input and the reference, which shows whether two runs had the same case.
    digest: str
    #: A hash of the whole row, which shows whether a stored output may be used again.
    row_digest: str
    #: The row's value, as text, for each field of `Meta.group_by`.
    groups: dict[str, str] | None
    #: A hash of each field that `select` takes for a reference.
    reference_digests: dict[str, str] | None = None
    #: A hash of each field that an environment or a user function could build the trial from.
    field_digests: dict[str, str] | None = None


class _Contents(Snapshot):
    """Looks into objects that are stored only by their type, so that their ids differ."""

    # Objects may link to many others, such as all the rest of a graph.
    _objects_left = 20

    def _builtin(self, value: Any) -> Any:
        with suppress(TypeError, NotImplementedError):
            return super()._builtin(value)
        for method in ("getvalue", "tobytes"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        self._objects_left -= 1
        if self._objects_left < 0:
            return type(value).__name__
        return {name: part for name, part in vars(value).items() if not name.startswith("_")}


class CaseBuilder:
    """Checks one eval's rows, and gives each an id.

    A case's id is its value for `Meta.case_id_field`, which must be unique. Without that option it
    is a hash of the input, followed by `-2`, `-3` and so on where inputs repeat.

    Without `needs_input`, rows may lack the default input field, and are then their own input.
    `needs_reference` names a scorer that cannot work without one; `scorer_fields` pairs each
    field that a scorer reads with that scorer's name. `reference_fields` are those of them that
    `select` takes for references. With `hashes_fields`, each case gets `field_digests`.
    """

    def __init__(
        self,
        options: Options,
        secrets: Secrets,
        *,
        needs_input: bool,
        needs_reference: str | None,
        scorer_fields: Sequence[tuple[str, str]],
        reference_fields: Sequence[str],
        hashes_fields: bool,
    ) -> None:
        self._options = options
        self._secrets = secrets
        self._needs_input = needs_input or options.input_field is not None
        self._needs_reference = needs_reference
        self._scorer_fields = scorer_fields
        self._reference_fields = reference_fields
        self._hashes_fields = hashes_fields
        self._position_of_id: dict[str, int] = {}
        self._copies_of_input: dict[str, int] = {}

    def build(self, rows: Iterable[Row]) -> list[PlannedCase]:
        # The rows are counted first, so that an endless source is refused before the costlier work.
        most = min(self._options.max_cases or MAX_CASES + 1, MAX_CASES + 1)
        try:
            taken = list(islice(rows, most))
        except MemoryError:
            raise DeclarationError(
                "The dataset does not fit in memory. If it is endless, set Meta.max_cases."
            ) from None
        if len(taken) > MAX_CASES:
            raise DeclarationError(
                f"The dataset has over {MAX_CASES:,} cases, the most that one eval may have. "
                "Set Meta.max_cases, or split the eval."
            )
        if not taken:
            raise DeclarationError("The dataset is empty. Check its source and its filters.")
        return [self._case(row, position) for position, row in enumerate(taken)]

    def _case(self, row: Row, position: int) -> PlannedCase:
        options = self._options
        row_digest = self._row_digest(row, position)
        expected = None
        if options.expected_field:
            expected = _read(row, options.expected_field, "Meta.expected_field", position)
            if expected is None and self._needs_reference:
                raise DeclarationError(
                    f"Row {position + 1} has no value for {options.expected_field!r}, but scorer "
                    f"{self._needs_reference!r} needs a reference. Fill it in, or drop the row."
                )
        for field, scorer in self._scorer_fields:
            _read(row, field, f"Scorer {scorer!r}", position)
        given = self._input(row, position)
        if options.case_id_field:
            case_id = self._declared_id(row, options.case_id_field, position)
        else:
            case_id = self._hashed_id(given)
        groups = None
        if options.group_by:
            groups = {
                field: self._text(_read(row, field, "Meta.group_by", position))
                for field in options.group_by
            }
        digest = _hash(self._canonical((given, expected)), 8)
        case = PlannedCase(case_id, position, row, given, expected, digest, row_digest, groups)
        if self._reference_fields:
            self._add_references(case)
        if self._hashes_fields:
            rest = _without_fields(row, [options.expected_field, *self._reference_fields])
            case.field_digests = {
                _hash(str(name).encode(errors="replace"), 3): _hash(self._canonical(value), 4)
                for name, value in rest.items()
            }
        return case

    def _add_references(self, case: PlannedCase) -> None:
        """They stay out of `digest`, so that adding a scorer does not count as editing the case."""
        values = {name: value_at(case.row, name) for name in self._reference_fields}
        case.reference_digests = {
            name: _hash(self._canonical(value), 8) for name, value in values.items()
        }
        if not self._options.expected_field:
            case.expected = values

    def _input(self, row: Row, position: int) -> Any:
        """The input field or, where none is needed or found, the row less its reference and id."""
        options = self._options
        field = options.input_field or "input"
        if self._needs_input or field in row or find_field(row, field):
            return _read(row, field, "Meta.input_field", position)
        # The id is a hash of the input, and must outlive a correction of the reference.
        return _without_fields(row, [options.expected_field, options.case_id_field])

    def _declared_id(self, row: Row, field: str, position: int) -> str:
        value = _read(row, field, "Meta.case_id_field", position)
        if value is None or value == "":
            raise DeclarationError(
                f"Row {position + 1} has no value for {field!r}, the case id. Give every row an "
                "id, or remove Meta.case_id_field."
            )
        case_id = self._text(value)
        first = self._position_of_id.setdefault(case_id, position)
        if first != position:
            raise DeclarationError(
                f"Rows {first + 1} and {position + 1} have the same id, "
                f"{shortened(repr(case_id), 200)}, in {field!r}. Make the ids differ, or remove "
                "Meta.case_id_field."
            )
        return case_id

    def _hashed_id(self, given: object) -> str:
        case_id = _hash(self._canonical(given, _Contents), 6)
        copies = self._copies_of_input.get(case_id, 0) + 1
        self._copies_of_input[case_id] = copies
        return case_id if copies == 1 else f"{case_id}-{copies}"

    def _text(self, value: object) -> str:
        if type(value) is int:
            return str(value)
        return str(Snapshot(self._secrets).whole(value))

    def _canonical(self, value: object, reader: type[Snapshot] = Snapshot) -> bytes:
        """JSON that is the same for equal values, to hash."""
        try:
            return _encode(value)
        except _UNENCODABLE:
            return _encode(reader(self._secrets).whole(value))

    def _row_digest(self, row: Row, position: int) -> str:
        try:
            encoded = _encode(row)
            is_deep = len(encoded) > MAX_DEPTH and is_too_deep(row, encoded)
        except _UNENCODABLE:
            is_deep = is_too_deep(row)
            encoded = b"" if is_deep else self._encode_unusual(row)
        if is_deep:
            raise DeclarationError(
                f"Row {position + 1} is {TOO_DEEP}, or holds itself. Flatten it."
            )
        if len(encoded) > MAX_ROW_BYTES:
            raise DeclarationError(f"Row {position + 1} is {TOO_LARGE}")
        return _hash(encoded, 8)

    def _encode_unusual(self, row: Row) -> bytes:
        snapshot = Snapshot(self._secrets)
        encoded = _encode(snapshot.whole(row))
        if "converted" in snapshot.changes:
            # The stand-in for an unknown object says nothing of its content; its repr may. One
            # that holds an address never matches again, so that result is not reused.
            encoded += ascii(row).encode()
        return encoded


def _without_fields(row: Row, fields: Sequence[str | None]) -> dict[str, Any]:
    named = [name for name in fields if name]
    # Most fields are columns, which are left out sooner without a walk.
    columns = [find_field(row, name) for name in named]
    if None not in columns:
        return {name: value for name, value in row.items() if name not in columns}
    walks = [walk(row, name) for name in named]
    rest: dict[str, Any] = without(row, [one.keys for one in walks if one.remaining is None])
    return rest


def _read(row: Row, field: str, wanted_by: str, position: int) -> Any:
    value = value_at(row, field)
    if value is not MISSING:
        return value
    # A misread header shows in the first row.
    header_hint = misread_header_hint(row) if position == 0 else ""
    raise DeclarationError(
        f"{wanted_by} wants the field {field!r}, which row {position + 1} does not have. "
        f"{missing_field_hint(row, field)}{header_hint}"
    )


def _hash(data: bytes, size: int) -> str:
    return blake2b(data, digest_size=size).hexdigest()
