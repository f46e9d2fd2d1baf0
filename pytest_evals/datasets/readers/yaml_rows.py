"""YAML, built from the parser's events, so that no text is retyped and no alias is expanded."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pytest_evals.datasets.readers.file import DataFile, Row
from pytest_evals.datasets.readers.text import Text
from pytest_evals.datasets.readers.yaml_text import YamlText
from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES
from pytest_evals.values.secrets import shortened

_CORE = "tag:yaml.org,2002:"
_WORDS = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_is_json_number = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?").fullmatch
# Aliases may make the rows this many times as large as their file.
_GROWTH = 1000


class _Spelt(NamedTuple):
    """A number such as 1.10, which does not read back as it was written.

    As a field it may be a version, an id or an answer to match letter for letter, so it is a
    number only in a mapping inside a row. An alias can put it in either place.
    """

    text: str
    number: float

    def __repr__(self) -> str:
        return repr(self.text)


class _Node(NamedTuple):
    value: Any
    line: int
    # Bytes and levels, were every alias written out.
    size: int
    depth: int
    # Kept only for what may be a list of rows, or hold one.
    children: Sequence["_Node"] = ()


class _Open:
    """A list or mapping whose end is still to come."""

    def __init__(self, anchor: str | None, line: int, *, is_mapping: bool, is_inline: bool) -> None:
        self.anchor = anchor
        self.is_inline = is_inline
        self.line = line
        self.is_mapping = is_mapping
        self.size = 2
        self.depth = 1
        # A mapping's keys and values alternate.
        self.values: list[Any] = []
        self.children: list[_Node] = []
        self.keys: set[str] = set()

    def wants_key(self) -> bool:
        return self.is_mapping and len(self.values) % 2 == 0


def read(file: DataFile) -> Iterator[Row]:
    built = _build(file)
    documents = [node for node in built.documents if node.value is not None]
    settled: dict[tuple[int, bool], Any] = {}
    room = MAX_ROW_BYTES + _GROWTH * built.text.length
    for node in _row_nodes(documents, file):
        if not isinstance(node.value, dict):
            raise file.not_a_row(node.line, node.value if node.size < 1000 else [...])
        if node.size > MAX_ROW_BYTES:
            raise file.too_large(node.line)
        if node.depth > MAX_DEPTH:
            raise file.too_deep(node.line)
        if (room := room - node.size) < 0:
            raise file.error(
                node.line,
                f"aliases make the rows over {_GROWTH:,} times as large as the file. Keep what "
                "they share in a file of its own, and put its path in the rows.",
            )
        if built.has_spelt:
            yield {name: _settle(value, False, settled) for name, value in node.value.items()}
        else:
            yield dict(node.value)


def _settle(value: Any, in_mapping: bool, settled: dict[tuple[int, bool], Any]) -> Any:
    """The value with no `_Spelt` left in it. What aliases share stays shared."""
    if isinstance(value, _Spelt):
        return value.number if in_mapping else value.text
    if not isinstance(value, dict | list):
        return value
    if (key := (id(value), in_mapping)) not in settled:
        if isinstance(value, dict):
            settled[key] = {name: _settle(part, True, settled) for name, part in value.items()}
        else:
            settled[key] = [_settle(part, in_mapping, settled) for part in value]
    return settled[key]


def _row_nodes(documents: list[_Node], file: DataFile) -> Iterator[_Node]:
    for node in documents:
        if len(documents) == 1 and isinstance(node.value, dict):
            rows = node.value[file.list_name(node.value)]
            node = next((child for child in node.children if child.value is rows), node)
        if isinstance(node.value, list):
            yield from (child for child in node.children if child.value is not None)
        else:
            yield node


def _build(file: DataFile) -> "_Builder":
    yaml = file.library("yaml", "PyYAML")
    with Text(file) as text:
        source = YamlText(file, text)
        builder = _Builder(file, source)
        try:
            for event in yaml.parse(source, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
                builder.add(event)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else builder.line
            problem = getattr(error, "problem", None) or error.reason
            # Newer parsers have a limit of their own, and read far enough ahead to meet it first.
            if "nesting depth" in problem:
                raise file.too_deep(line) from None
            raise file.error(
                line,
                f"this is not valid YAML ({problem}). "
                "Use plain spaces, not tabs or no-break ones, and quote text that holds ': '.",
            ) from None
    return builder


def _mapping(keys_and_values: list[Any]) -> Row:
    own: Row = {}
    merged: Row = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        parts = value if isinstance(value, list) else [value]
        if key == "<<" and all(isinstance(part, dict) for part in parts):
            for part in reversed(parts):
                merged |= part
        else:
            own[key] = value
    return merged | own if merged else own


class _Builder:
    def __init__(self, file: DataFile, text: YamlText) -> None:
        self.documents: list[_Node] = []
        self.line = 1
        self.has_spelt = False
        self._file = file
        self.text = text
        self._open: list[_Open] = []
        self._anchors: dict[str, _Node] = {}

    def add(self, event: Any) -> None:
        kind = type(event).__name__
        self.line = event.start_mark.line + 1
        if self._is_between_rows():
            self.text.begin_row(self.line)
        if kind == "ScalarEvent":
            size = len(event.value.encode(errors="replace")) + 1
            self._place(_Node(self._scalar(event), self.line, size, 0), event.anchor)
        elif kind == "AliasEvent":
            self._place(self._aliased(event.anchor), None)
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            self._start(event, is_mapping=kind == "MappingStartEvent")
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            self._end(self._open.pop())

    def _is_between_rows(self) -> bool:
        return len(self._open) < 2 or (
            len(self._open) == 2 and self._open[0].is_mapping and not self._open[1].is_mapping
        )

    def _start(self, event: Any, *, is_mapping: bool) -> None:
        self._check_tag(event.tag, "map", "seq")
        # A row may lie two levels down, in a list in a mapping.
        if len(self._open) >= MAX_DEPTH + 2:
            raise self._file.too_deep(self.text.row_line)
        self._anchors.pop(event.anchor, None)
        self._open.append(
            _Open(event.anchor, self.line, is_mapping=is_mapping, is_inline=event.flow_style)
        )

    def _end(self, ended: _Open) -> None:
        value = _mapping(ended.values) if ended.is_mapping else ended.values
        self._place(_Node(value, ended.line, ended.size, ended.depth, ended.children), ended.anchor)

    def _place(self, node: _Node, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = node
        if not self._open:
            self.documents.append(node)
            return
        parent = self._open[-1]
        if parent.wants_key():
            self._add_key(parent, node)
        parent.values.append(node.value)
        parent.size += node.size
        parent.depth = max(parent.depth, node.depth + 1)
        if self._is_between_rows():
            parent.children.append(node)
        elif parent.size > MAX_ROW_BYTES:
            raise self._file.too_large(self.text.row_line)

    def _add_key(self, parent: _Open, key: _Node) -> None:
        if not isinstance(key.value, str):
            raise self._file.error(
                key.line, "a field's name is not text. Put quotes around text such as {{x}}."
            )
        if key.value in parent.keys:
            raise self._file.repeated(key.line, key.value)
        if key.value != "<<":
            parent.keys.add(key.value)

    def _aliased(self, anchor: str) -> _Node:
        if anchor not in self._anchors:
            raise self._file.error(
                self.line,
                f"*{anchor} is not an alias of any finished value above it. If it is text, put "
                "it in quotes.",
            )
        return self._anchors[anchor]._replace(line=self.line)

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        self._check_tag(event.tag, "str", "int", "float", "bool", "null")
        is_key = self._open and self._open[-1].wants_key()
        if is_key or event.tag in ("!", f"{_CORE}str") or (event.style and not event.tag):
            return text
        if not text:
            self._check_whole(event)
        if text in _WORDS:
            return _WORDS[text]
        if not _is_json_number(text):
            self._check_whole(event)
            return text
        number = int(text) if text.lstrip("-").isdecimal() else float(text)
        if str(number) == text or event.tag:
            return number
        self.has_spelt = True
        return _Spelt(text, number)

    def _check_whole(self, event: Any) -> None:
        """Refuse text without quotes that YAML has most likely cut short."""
        if event.end_mark.index in self.text.hash_words:
            raise self._file.error(
                event.end_mark.line + 1,
                "YAML takes the # here for the start of a comment. Put quotes around the text "
                "or, if it is a comment, a space after the #.",
            )
        parent = self._open[-1] if self._open else None
        if not event.value and parent and parent.is_mapping and parent.is_inline:
            raise self._file.error(
                self.line,
                f"the field {shortened(repr(parent.values[-1]), 60)} has no value. Put quotes "
                "around text that holds a comma or braces, or write null.",
            )

    def _check_tag(self, tag: str | None, *known: str) -> None:
        if tag and tag != "!" and tag.removeprefix(_CORE) not in known:
            raise self._file.error(
                self.line,
                f"the tag {shortened(repr(tag), 60)} is not read. Remove it, or quote the text.",
            )
