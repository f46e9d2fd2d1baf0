import json
import re

import pytest
from doc_blocks import ROOT, blocks

from pytest_evals import contains, contains_word, exact_match, extract

PAGE = (ROOT / "docs" / "scorers.md").read_text(encoding="utf-8")

READS_THE_PROMPT = """
import re

def ask_model(prompt):
    reference, answer = re.findall(r"(?:Reference|Answer):\\n.*\\n(.*)", prompt)
    return f"I compared them. Score: {int(reference in answer)}"
"""


@pytest.fixture
def run_example(pytester):
    for name, code in blocks("scorers.md"):
        (pytester.path / name).write_text(code, encoding="utf-8")

    def run(name):
        flags = ["-p", "no:randomly", "--evals", "--eval-json=run.json"]
        outcome = pytester.runpytest_subprocess(*flags, name)
        [result] = json.loads((pytester.path / "run.json").read_bytes())["evals"]
        return outcome.ret, result

    return run


def test_the_first_example(run_example):
    exit_code, result = run_example("evals.py")
    assert exit_code == 0
    assert result["mean_scores"] == {"f1": 1, "tries": 1, "brief": 1}
    assert result["cases"][0]["reasons"] == {"brief": "8 characters"}


@pytest.mark.parametrize(
    ("model", "exit_code", "pass_rate", "kappa"),
    [(READS_THE_PROMPT, 0, 1, 1), ("ask_model = lambda prompt: '1'", 1, 0.9, 0)],
    ids=["careful", "approves everything"],
)
def test_checking_a_judge(pytester, run_example, model, exit_code, pass_rate, kappa):
    rows = [{"question": f"{n} + {n}?", "reference": str(2 * n)} for n in range(10)]
    rows = [row | {"answer": f"It is {row['reference']}.", "label": "right"} for row in rows]
    rows[3] |= {"answer": "It is 7.", "label": "wrong"}
    pytester.makefile(".jsonl", labelled="\n".join(map(json.dumps, rows)))
    pytester.makepyfile(models=model)
    code, result = run_example("judge_evals.py")
    assert (code, result["pass_rate"]) == (exit_code, pass_rate)
    assert result["metrics"]["cohen_kappa"] == pytest.approx(kappa)


@pytest.mark.parametrize(
    ("output", "score"),
    [
        *((text, 1) for text in ("Answer: C", "Answer: **C**", "**Answer**: (C)", "Answer:\nC.")),
        *((text, 0) for text in ("Answer: Cannot be determined", "Answer: B", "C")),
    ],
)
def test_the_pattern_for_a_choice(output, score):
    [pattern] = re.findall(r'`extract\(r"(.*?)", exact_match\)`', PAGE)
    assert extract(pattern, exact_match)(output, "C") == score


def test_the_table_of_texts_that_are_found():
    rows = re.findall(r"^\| `(.+?)` \| (.+) \| ([01]) \| ([01]) \|$", PAGE, re.MULTILINE)
    assert len(rows) == 7
    for reference, outputs, as_word, anywhere in rows:
        for output in re.findall("`(.+?)`", outputs):
            assert contains_word(output, reference) == int(as_word)
            assert contains(output, reference) == int(anywhere)


def test_scoring_one_part(run_example):
    exit_code, result = run_example("invoice_evals.py")
    assert (exit_code, result["mean_scores"]) == (0, {"total": 1, "items": 1})
