"""Check a case against the Mustache template of an autoevals judge, which hides a gap."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pytest_evals.scoring.builtin import is_missing
from pytest_evals.scoring.score import ScorerError

_SECTION_KINDS = ("section", "inverted section")


class Section(NamedTuple):
    """`{{#path}}`, which is shown if the value is true, or `{{^path}}`, shown if it is not."""

    path: str
    is_inverted: bool


class Tag(NamedTuple):
    """A place where a template reads a value, such as `{{policy}}` or `{{order.total}}`."""

    path: str
    # The sections around it, outermost first.
    sections: tuple[Section, ...]
    # False for the tag that opens a section, which only tests its value.
    is_printed: bool

    @property
    def field(self) -> str:
        return self.path.partition(".")[0]


def tags_of(scorer: Any) -> list[Tag]:
    """The tags of a judge's prompt. Other scorers have none."""
    if not hasattr(scorer, "_render_messages"):
        return []
    # autoevals depends on chevron, and renders its templates with it.
    from chevron.tokenizer import tokenize  # type: ignore[import-untyped]

    tags: list[Tag] = []
    sections: list[Section] = []
    for message in scorer.messages:
        for kind, path in tokenize(message["content"]):
            if kind in ("variable", "no escape", *_SECTION_KINDS) and path != ".":
                tags.append(Tag(path, tuple(sections), is_printed=kind not in _SECTION_KINDS))
            if kind in _SECTION_KINDS:
                sections.append(Section(path, is_inverted=kind != "section"))
            elif kind == "end":
                sections.pop()
    return tags


def require_values(name: str, tags: list[Tag], values: Mapping[str, object]) -> None:
    """Raises ScorerError if the judge would be sent a blank in place of a value."""
    for tag in tags:
        # An empty answer is there to be graded.
        if tag.is_printed and tag.field != "output" and _is_blank(tag, values):
            fixes = {
                "expected": "Set Meta.expected_field, and fill that field in every case.",
                "input": "Give every case an input that has it.",
            }
            fix = fixes.get(tag.field, f"Fill in the field {tag.field!r} in every case.")
            raise ScorerError(f"{name} needs {{{{{tag.path}}}}}, and this case has none. {fix}")


def _is_blank(tag: Tag, values: Mapping[str, object]) -> bool:
    """As in Mustache, a name is looked up in the items of its sections before the values."""
    stacks: list[list[object]] = [[values]]
    for section in tag.sections:
        stacks = [inner for stack in stacks for inner in _enter(section, stack)]
    found = (_look_up(tag.path, stack) for stack in stacks)
    return any(is_missing(one) or (isinstance(one, str) and not one.strip()) for one in found)


def _enter(section: Section, stack: list[object]) -> list[list[object]]:
    """The scopes, innermost first, for each time that the section is shown."""
    value = _look_up(section.path, stack)
    if section.is_inverted:
        return [] if value else [stack]
    items = value if isinstance(value, list) else [value]
    return [[item, *stack] for item in items if item]


def _look_up(path: str, stack: list[object]) -> object:
    for scope in stack:
        value: Any = scope
        try:
            for key in path.split("."):
                value = value[int(key) if isinstance(value, list) else key]
        except (LookupError, TypeError, ValueError):
            continue
        return value
    return None
