"""What to tell a user whose field name or path found nothing."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pytest_evals.errors import suggestion
from pytest_evals.values.fields import Walk, fields_of, fold_name, is_list, walk

# A row may be huge, or hold itself, so the search for a better path is bounded.
_MOST_PATHS = 500
_MOST_STEPS = 6
_MOST_OFFERED = 3


def missing_field_hint(root: object, path: str) -> str:
    """Sentences that name the step of the path that failed, and the path that was likely meant."""
    stopped = walk(root, path)
    offer = _offer(path, stopped, dict(islice(_paths(root), _MOST_PATHS)))
    return f"{_failed_step(stopped)} {offer}" if stopped.keys else offer


def _failed_step(stopped: Walk) -> str:
    place = repr(".".join(map(str, stopped.keys)))
    step = str(stopped.remaining).partition(".")[0]
    value = stopped.value
    if fields_of(value) is not None:
        return f"{place} has no field {step!r}."
    if is_list(value):
        return f"{place} is a list of {len(value)}, counted from 0, so it has no item {step!r}."
    if value is None:
        return f"{place} is None, so it has no field {step!r}."
    kind = "text" if isinstance(value, str) else f"of type {type(value).__name__}"
    return f"{place} is {kind}, so it has no field {step!r}."


def _offer(wanted: str, stopped: Walk, paths: dict[str, bool]) -> str:
    # The same name elsewhere comes first: `vars.question` for `question`.
    name = _last_name(wanted)
    alike = [path for path in paths if fold_name(_last_name(path)) == fold_name(name)]
    if alike and not name.lstrip("-").isdecimal():
        return f"Did you mean {' or '.join(map(repr, alike[:_MOST_OFFERED]))}?"
    # No mapping is offered, as the user most likely wants one of the fields inside it.
    choices = [path for path, has_fields in paths.items() if not has_fields]
    start = "".join(f"{key}." for key in stopped.keys)
    inside = [path for path in choices if path.startswith(start)]
    return suggestion(wanted, inside or choices)


def _last_name(path: str) -> str:
    return path.rpartition(".")[2]


def _paths(root: object) -> Iterator[tuple[str, bool]]:
    """Each path into the value, shortest first, and whether it leads to named fields."""
    queue = deque([("", _parts(root), 1)])
    while queue:
        start, parts, steps = queue.popleft()
        for key, part in parts.items():
            inner = _parts(part)
            yield f"{start}{key}", bool(inner) and not is_list(part)
            if inner and steps < _MOST_STEPS:
                queue.append((f"{start}{key}.", inner, steps + 1))


def _parts(value: Any) -> dict[object, object]:
    """A value's fields. A list's first item stands for all of them."""
    if (fields := fields_of(value)) is not None:
        return {key: fields[key] for key in islice(fields, _MOST_PATHS)}
    if is_list(value) and len(value) > 0:
        return {0: value[0]}
    return {}
