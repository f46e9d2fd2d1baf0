from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import ClassVar, NamedTuple
from unittest.mock import MagicMock

import attrs
import msgspec
import pydantic
import pytest

from pytest_evals.values.fields import is_record, record_fields


@dataclass
class Data:
    question: str
    tags: list
    version: ClassVar[int] = 1
    never_set: int = field(init=False)


class Model(pydantic.BaseModel):
    question: str
    tags: list


@attrs.define
class Attrs:
    question: str
    tags: list


class Struct(msgspec.Struct):
    question: str
    tags: list


class Named(NamedTuple):
    question: str
    tags: list


@pytest.mark.parametrize("kind", [Data, Model, Attrs, Struct, Named])
def test_a_record_gives_its_own_values_in_order(kind):
    record = kind(question="q", tags=["a"])
    assert is_record(record)
    assert list(record_fields(record).items()) == [("question", "q"), ("tags", ["a"])]
    assert record_fields(record)["tags"] is record.tags


@pytest.mark.parametrize(
    "value", [{"a": 1}, (1,), "a", Data, Model, SimpleNamespace(), MagicMock()]
)
def test_other_values_are_no_records(value):
    assert not is_record(value)
    assert record_fields(value) is None


def test_a_pydantic_model_has_its_extra_and_computed_fields():
    class Open(pydantic.BaseModel, extra="allow"):
        question: str

        @pydantic.computed_field
        def length(self) -> int:
            return len(self.question)

    assert record_fields(Open(question="q", level=2)) == {"question": "q", "level": 2, "length": 1}
