"""YAML, in which `no`, `007` and dates stay text, and aliases cannot multiply without bound."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, TextIO

import msgspec
import yaml

from pytest_evals.datasets.readers.file import DataFile, Row, quoted
from pytest_evals.datasets.readers.text import open_text
from pytest_evals.datasets.readers.wrapped import name_of_rows
from pytest_evals.limits import MAX_DEPTH, MAX_ROW_BYTES

_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_CORE}str")
_SCALAR_TAGS = (None, *_TEXT_TAGS, *(_CORE + kind for kind in ("int", "float", "bool", "null")))
_COLLECTION_TAGS = (None, "!", f"{_CORE}map", f"{_CORE}seq")
_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_SPACE_BEFORE_HASH_WORD = re.compile(r"(?<![ \t])[ \t]++#[^\s#]")
# A row lies at most this many levels down: in a list, in a mapping.
_ROW_LEVEL = 2
# Aliases may make the rows this many times as large as their file.
_GROWTH = 1000


class _Node(msgspec.Struct, gc=False):
    """A value of the file. Every alias of it shares its content, so none is ever written out.

    A number such as 1.10 does not read back as it was written. As a row's field it may be a
    version, an id or an answer to match letter for letter, so it is a number only in a mapping
    inside a row. An alias can put it in either place, so a node holds both readings.
    """

    #: The value as a row's field, or as an item of a list that is one.
    as_field: Any
    #: The value anywhere in a mapping inside a row.
    as_nested: Any
    line: int
    #: The bytes and levels that it would have if its aliases were written out.
    size: int
    depth: int = 0
    #: The nodes inside it, if it is a list or a mapping.
    items: "list[_Node] | None" = None
    fields: "dict[str, _Node] | None" = None


def read(file: DataFile) -> Iterator[Row]:
    with open_text(file) as stream:
        loader = _Loader(file, stream)
        documents = loader.documents()
    room = MAX_ROW_BYTES + _GROWTH * loader.characters_read
    for node in _row_nodes(file, documents):
        if node.fields is None:
            raise file.not_a_row(node.as_field if node.size < 1000 else [...], node.line)
        if node.size > MAX_ROW_BYTES:
            raise file.too_large(node.line)
        if node.depth > MAX_DEPTH:
            raise file.too_deep(node.line)
        room -= node.size
        if room < 0:
            raise file.error(
                f"aliases make the rows over {_GROWTH:,} times as large as the file. Keep what "
                "they share in a file of its own, and put its path in the rows.",
                node.line,
            )
        yield {name: field.as_field for name, field in node.fields.items()}


def _row_nodes(file: DataFile, documents: list[_Node]) -> Iterator[_Node]:
    for node in documents:
        if len(documents) == 1 and node.fields is not None:
            node = node.fields[name_of_rows(file, node.as_nested)]
        if node.items is None:
            yield node
        else:
            yield from (item for item in node.items if item.as_field is not None)


class _Loader:
    """Builds a file's nodes from PyYAML's events, by recursive descent.

    PyYAML's own loaders cannot type a number by where it stands, accept repeated keys, and read a
    value whole before its size can be checked. The parser pulls its text through `read`, which is
    where a row that is too large is stopped.
    """

    def __init__(self, file: DataFile, stream: TextIO) -> None:
        self._file = file
        self._stream = stream
        self._events = yaml.parse(self, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, _Node] = {}
        self.characters_read = 0
        self._lines_read = 0
        # Where the latest row, or field of a row, began: its line, and `characters_read` then.
        self._row_line = 1
        self._row_start = 0
        # The position of the space before each word such as #12, which events say nothing of.
        self._hash_words: set[int] = set()

    def read(self, size: int = -1) -> str:
        """The next piece of text. It runs on to a line's end, so that it splits no ` #12`."""
        if self.characters_read - self._row_start > MAX_ROW_BYTES:
            raise self._file.too_large(self._row_line)
        piece = self._stream.read(size) + self._stream.readline(1024 * 1024)
        if control := _CONTROL_CHARACTER.search(piece):
            raise self._file.error(
                f"YAML cannot hold this control character. Write it as {ascii(control[0])[1:-1]}, "
                "in double quotes.",
                self._lines_read + piece.count("\n", 0, control.start()) + 1,
            )
        if "#" in piece:
            for space in _SPACE_BEFORE_HASH_WORD.finditer(piece):
                self._hash_words.add(self.characters_read + space.start())
        self.characters_read += len(piece)
        self._lines_read += piece.count("\n")
        return piece

    def documents(self) -> list[_Node]:
        """The top node of each document that is not empty."""
        try:
            nodes = [self._node(e, 0) for e in self._events if isinstance(e, yaml.NodeEvent)]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            # Newer parsers have a limit of their own, and read far enough ahead to meet it first.
            if line and "nesting depth" in str(error.problem):
                raise self._file.too_deep(line) from None
            raise self._file.error(
                f"this is not valid YAML ({error.problem}). "
                "Use plain spaces, not tabs or no-break ones, and quote text that holds ': '.",
                line,
            ) from None
        return [node for node in nodes if node.as_field is not None]

    def _node(self, event: Any, level: int, *, is_name: bool = False) -> _Node:
        """The node that starts with this event, `level` collections down in its document."""
        line = event.start_mark.line + 1
        if level <= _ROW_LEVEL:
            self._row_line, self._row_start = line, self.characters_read
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line)
        is_scalar = isinstance(event, yaml.ScalarEvent)
        if event.tag not in (_SCALAR_TAGS if is_scalar else _COLLECTION_TAGS):
            problem = f"the tag {quoted(event.tag)} is not read. Remove it, or quote the text."
            raise self._file.error(problem, line)
        # An alias inside this node must not find an earlier node with the same anchor.
        self._anchors.pop(event.anchor, None)
        if is_scalar:
            node = self._scalar(event, line, is_name)
        elif level >= _ROW_LEVEL + MAX_DEPTH:
            raise self._file.too_deep(self._row_line)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = self._list(line, level)
        else:
            node = self._mapping(line, level, bool(event.flow_style))
        if level >= _ROW_LEVEL and node.size > MAX_ROW_BYTES:
            raise self._file.too_large(self._row_line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, line: int) -> _Node:
        if anchor not in self._anchors:
            problem = f"*{anchor} is not an alias of any finished value above it."
            raise self._file.error(f"{problem} If it is text, put it in quotes.", line)
        return msgspec.structs.replace(self._anchors[anchor], line=line)

    def _scalar(self, event: Any, line: int, is_name: bool) -> _Node:
        text: str = event.value
        size = len(text.encode(errors="replace")) + 1
        if is_name or event.tag in _TEXT_TAGS or (event.style and not event.tag):
            return _Node(text, text, line, size)
        if _JSON_NUMBER.fullmatch(text):
            number = int(text) if text.lstrip("-").isdecimal() else float(text)
            reads_back = event.tag or str(number) == text
            return _Node(number if reads_back else text, number, line, size)
        is_complete = text and text in _WORDS
        if event.end_mark.index in self._hash_words and not is_complete:
            raise self._file.error(
                "YAML takes the # here for the start of a comment. Put quotes around the text "
                "or, if it is a comment, a space after the #.",
                event.end_mark.line + 1,
            )
        value = _WORDS.get(text, text)
        return _Node(value, value, line, size)

    def _list(self, line: int, level: int) -> _Node:
        items = [self._node(event, level + 1) for event in takewhile(_is_inside, self._events)]
        as_field = [item.as_field for item in items]
        as_nested = [item.as_nested for item in items]
        return _Node(as_field, as_nested, line, *_size_and_depth(items), items=items)

    def _mapping(self, line: int, level: int, is_inline: bool) -> _Node:
        own: dict[str, _Node] = {}
        merged: dict[str, _Node] = {}
        parts: list[_Node] = []
        for name_event in takewhile(_is_inside, self._events):
            key = self._node(name_event, level + 1, is_name=True)
            name = key.as_field
            if not isinstance(name, str):
                problem = "a field's name is not text. Put quotes around text such as {{x}}."
                raise self._file.error(problem, key.line)
            if name in own:
                raise self._file.repeated(name, key.line)
            event = next(self._events)
            value = self._node(event, level + 1)
            # YAML reads {answer: 1,250} as an answer of 1, and a field called 250 with no value.
            if is_inline and value.as_field is None and getattr(event, "value", None) == "":
                fix = "Put quotes around text that holds a comma or braces, or write null."
                raise self._file.error(f"the field {quoted(name)} has no value. {fix}", value.line)
            parts += (key, value)
            if name == "<<" and (fields := _fields_to_merge(value)) is not None:
                merged |= fields
            else:
                own[name] = value
        fields = merged | own
        mapping = {name: field.as_nested for name, field in fields.items()}
        return _Node(mapping, mapping, line, *_size_and_depth(parts), fields=fields)


def _is_inside(event: yaml.Event) -> bool:
    return not isinstance(event, yaml.CollectionEndEvent)


def _size_and_depth(parts: Sequence[_Node]) -> tuple[int, int]:
    size = 2 + sum(part.size for part in parts)
    depth = 1 + max((part.depth for part in parts), default=0)
    return size, depth


def _fields_to_merge(node: _Node) -> dict[str, _Node] | None:
    """The fields of a mapping, or of a list of them in which the first wins. Otherwise None."""
    if node.items is None:
        return node.fields
    merged: dict[str, _Node] = {}
    for item in reversed(node.items):
        if item.fields is None:
            return None
        merged |= item.fields
    return merged
