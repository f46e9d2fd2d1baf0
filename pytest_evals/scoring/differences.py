"""Compare two JSON values, and say where they differ."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator
from itertools import repeat
from typing import NamedTuple, TypeAlias

from pytest_evals.scoring.score import shown
from pytest_evals.scoring.values import Data
from pytest_evals.values.credentials import is_credential_field
from pytest_evals.values.fields import Key
from pytest_evals.values.secrets import MASK, shortened

_Path: TypeAlias = tuple[Key, ...]


def canonical(data: Data, ignores_order: bool = False) -> Hashable:
    """Equal for equal JSON values. Python's own == takes True for 1."""
    if isinstance(data, dict):
        values = map(canonical, data.values(), repeat(ignores_order))
        return frozenset(zip(data, values, strict=True))
    if isinstance(data, list):
        items = tuple(map(canonical, data, repeat(ignores_order)))
        return (list, frozenset(Counter(items).items())) if ignores_order else items
    return (bool, data) if isinstance(data, bool) else data


class Difference(NamedTuple):
    """A place in the output, and the rest of a sentence that says what is wrong there."""

    path: _Path
    fault: str

    def sentence(self, whole: str = "the output") -> str:
        return f"{_dotted(self.path) if self.path else whole} {self.fault}"


class Matcher(NamedTuple):
    """A rule for when an output's data (`got`) matches a reference's (`wanted`).

    Lists match only if they are equally long, and each item is used once. `matches` decides, and
    `differences` explains a miss. They are apart because unordered lists try many pairs of items,
    and explaining each failed pair would double the work at every level of nesting.
    """

    #: An object may have keys that the reference lacks.
    allows_more_keys: bool = False
    #: The items of a list, at any depth, may come in any order.
    ignores_order: bool = False

    def matches(self, got: Data, wanted: Data) -> bool:
        if not self.allows_more_keys or not isinstance(wanted, dict | list):
            return canonical(got, self.ignores_order) == canonical(wanted, self.ignores_order)
        if isinstance(wanted, dict):
            if not isinstance(got, dict) or not wanted.keys() <= got.keys():
                return False
            return all(map(self.matches, map(got.get, wanted), wanted.values()))
        if not isinstance(got, list) or len(got) != len(wanted):
            return False
        if self.ignores_order:
            return not self._unpaired(got, wanted)[1]
        return all(map(self.matches, got, wanted))

    def differences(self, got: Data, wanted: Data, path: _Path = ()) -> Iterator[Difference]:
        """Each difference, in the order of the reference. There is none if the two match."""
        if isinstance(got, dict) and isinstance(wanted, dict):
            for key, value in wanted.items():
                if key in got:
                    yield from self.differences(got[key], value, (*path, key))
                else:
                    yield Difference((*path, key), "is missing")
            if not self.allows_more_keys:
                extra = (key for key in got if key not in wanted)
                yield from (Difference((*path, key), "was not expected") for key in extra)
        elif isinstance(got, list) and isinstance(wanted, list):
            compare = self._in_any_order if self.ignores_order else self._in_order
            yield from compare(got, wanted, path)
        elif canonical(got) != canonical(wanted):
            yield Difference(path, f"is {_shown_at(path, got)}, not {_shown_at(path, wanted)}")

    def count_differences(self, got: Data, wanted: Data) -> int:
        return sum(1 for _ in self.differences(got, wanted))

    def _in_order(self, got: list[Data], wanted: list[Data], path: _Path) -> Iterator[Difference]:
        for at, (item, wanted_item) in enumerate(zip(got, wanted, strict=False)):
            yield from self.differences(item, wanted_item, (*path, at))
        yield from (Difference((*path, at), "is missing") for at in range(len(got), len(wanted)))
        for at in range(len(wanted), len(got)):
            yield Difference((*path, at), "was not expected")

    def _in_any_order(
        self, got: list[Data], wanted: list[Data], path: _Path
    ) -> Iterator[Difference]:
        spare, lacking = self._unpaired(got, wanted)
        if len(spare) == len(lacking) == 1:
            yield from self.differences(got[spare[0]], wanted[lacking[0]], (*path, spare[0]))
            return
        for at in lacking:
            yield Difference(path, f"lacks the reference's item {at}, {shown(wanted[at])}")
        yield from (Difference((*path, at), "was not expected") for at in spare)

    def _unpaired(self, got: list[Data], wanted: list[Data]) -> tuple[list[int], list[int]]:
        """The positions left over on each side, when as many items as possible are paired."""
        spare, lacking = _unequal(got, wanted)
        if not (self.allows_more_keys and spare and lacking):
            return spare, lacking
        # Trying every pair is quadratic, so an item is tried only where its rarest value occurs.
        holders: dict[Hashable, list[int]] = {}
        for at in spare:
            for leaf in _leaves(got[at]):
                holders.setdefault(leaf, []).append(at)
        pairing = _Pairing()
        fitting: dict[Hashable, list[int]] = {}
        left = []
        for position in lacking:
            item = wanted[position]
            if (form := canonical(item, True)) not in fitting:
                choices = [holders.get(leaf, []) for leaf in _leaves(item)]
                tried = min(choices, key=lambda choice: len(choice), default=spare)
                fitting[form] = [at for at in tried if self.matches(got[at], item)]
            if not pairing.add(position, fitting[form]):
                left.append(position)
        return [at for at in spare if at not in pairing.taken_by], left


def _unequal(got: list[Data], wanted: list[Data]) -> tuple[list[int], list[int]]:
    """The positions left over on each side, once equal items are paired.

    This never spoils a pairing of subsets: whatever else could use one of two equal items can use
    the partner that the other would have had.
    """
    free: dict[Hashable, deque[int]] = {}
    for at, item in enumerate(got):
        free.setdefault(canonical(item, True), deque()).append(at)
    lacking = []
    for at, item in enumerate(wanted):
        if equal := free.get(canonical(item, True)):
            equal.popleft()
        else:
            lacking.append(at)
    return sorted(at for positions in free.values() for at in positions), lacking


def _leaves(data: Data) -> set[Hashable]:
    """Each plain value with the keys that lead to it. An item has all those of one it matches."""
    leaves: set[Hashable] = set()
    pending: list[tuple[_Path, Data]] = [((), data)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*path, key), part) for key, part in value.items()]
        elif isinstance(value, list):
            pending += [(path, part) for part in value]
        else:
            leaves.add((path, canonical(value)))
    return leaves


class _Pairing:
    """A maximum bipartite matching of the reference's items to the output's, by their positions.

    Giving each item the first partner that fits is not enough: `{"a": 1}` could take the only
    partner of `{"a": 1, "b": 2}`. So a new item may move earlier ones on to other partners, along
    the shortest chain that ends at a free one (an augmenting path).
    """

    def __init__(self) -> None:
        #: For each item of the output that is in use, the reference's item that has it.
        self.taken_by: dict[int, int] = {}
        self._partner: dict[int, int] = {}
        self._choices: dict[int, list[int]] = {}
        # Equal items share one list of choices. What is taken never comes free again, so each list
        # is searched for a free one from where its last search ended.
        self._untried: dict[int, Iterator[int]] = {}

    def add(self, item: int, choices: list[int]) -> bool:
        """Give the item one of its choices. False if that would leave an earlier item with none."""
        self._choices[item] = choices
        reached_from: dict[int, int] = {}
        searched: set[int] = set()
        queue = deque([item])
        while queue:
            asking = queue.popleft()
            if id(choices := self._choices[asking]) in searched:
                continue
            searched.add(id(choices))
            untried = self._untried.setdefault(id(choices), iter(choices))
            free = next((choice for choice in untried if choice not in self.taken_by), None)
            if free is not None:
                self._move_along(free, reached_from | {free: asking})
                return True
            for choice in choices:
                if choice not in reached_from:
                    reached_from[choice] = asking
                    queue.append(self.taken_by[choice])
        return False

    def _move_along(self, free: int | None, reached_from: dict[int, int]) -> None:
        while free is not None:
            item = self.taken_by[free] = reached_from[free]
            given_up = self._partner.get(item)
            self._partner[item], free = free, given_up


def _shown_at(path: _Path, value: Data) -> str:
    """A value that only its key shows to be secret would not be masked once it is in a sentence."""
    if path and isinstance(value, str) and is_credential_field(str(path[-1]), value):
        return MASK
    return shown(value)


def _dotted(path: _Path) -> str:
    return shortened(".".join(map(str, path)), 200)
