import json

import pytest
from doc_blocks import blocks

from pytest_evals import Eval, exact_match


def test_the_manuals_example(pytester):
    for name, content in blocks("datasets.md"):
        (pytester.path / name).write_text(content, encoding="utf-8")
    result = pytester.runpytest(
        "--evals", "-p", "no:randomly", "-p", "no:asyncio", "--eval-json=run.json"
    )
    assert result.ret == 0
    (easy,) = json.loads((pytester.path / "run.json").read_text())["evals"]
    assert [(case["id"], case["expected"]) for case in easy["cases"]] == [
        ("007", "Holtsville"),
        ("009", "NA"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\ufeffTickets\r\n\r\n ID;Input;Answer\r\n12;no;no\r\n13;007;007\r\n"),
        ("a.yaml", "- {ID: 12, Input: no, Answer: no}\n- {ID: 13, Input: 007, Answer: 007}\n"),
    ],
)
def test_an_untidy_file_gives_the_right_ids_and_references(tmp_path, monkeypatch, name, content):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(content.encode())

    class Echo(Eval):
        class Meta:
            dataset = tmp_path / name
            target = str.strip
            expected_field = "answer"
            case_id_field = "id"
            scorers = {"exact": exact_match}

    assert [(case.id, case.expected, case.status) for case in Echo.evaluate().cases] == [
        ("12", "no", "passed"),
        ("13", "007", "passed"),
    ]


def test_a_bad_file_is_a_collection_error_with_no_traceback(pytester):
    pytester.makefile(".csv", cases="input,answer\nHi, you,there\n")
    pytester.makepyfile(
        evals="""
        from pytest_evals import Eval, length_between

        class Greets(Eval):
            class Meta:
                dataset = "cases.csv"
                target = str.upper
                scorers = {"short": length_between(1, 9)}
        """
    )
    result = pytester.runpytest("--evals", "-p", "no:randomly", "-p", "no:asyncio")
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines(["*Greets*cases.csv, line 2: too many cells*"])
    result.stdout.no_fnmatch_line("*readers*.py*")
