"""Reports asked for as a user would: by flag, by command, and as the manual shows."""

import pytest
from doc_blocks import blocks

EVALS = """
def answer(n):
    return "</script>@team \\x1b[31m\\ud83d" if str(n) == os.environ["WRONG"] else n

class Quiz(Base):
    class Meta:
        target = answer
"""
KINDS = ("html", "markdown", "csv")


def test_the_flags_and_the_command_write_the_same_reports(sandbox, workers):
    sandbox.evals(EVALS)
    sandbox.env["WRONG"] = "1"
    sandbox.run("--eval-name=before")
    sandbox.env["WRONG"] = "2"
    flags = [f"--eval-{kind}=flag/{kind}" for kind in KINDS]
    outcome = sandbox.run("--eval-baseline=before", "--min-pass-rate=0.9", *flags, *workers)
    assert outcome.code == 0
    assert "BROKE evals.py::Quiz::case[2]" in outcome.text
    assert "\x1b" not in outcome.text

    options = [f"--{kind}=command/{kind}" for kind in KINDS]
    command = ("-m", "pytest_evals", "report", "latest", "--baseline", "before")
    assert sandbox.python(*command, *options).code == 0
    written = {kind: (sandbox.path / "flag" / kind).read_bytes() for kind in KINDS}
    assert written == {kind: (sandbox.path / "command" / kind).read_bytes() for kind in KINDS}
    assert b"Pass rate over runs" in written["html"]
    assert b"</script>@team" not in written["html"]
    assert b"1 broke, 1 fixed" in written["markdown"]
    assert b'"2","failed","broke"' in written["csv"]


def test_the_step_summary_keeps_its_text_and_no_report_holds_a_secret(sandbox):
    secret = "sk-not-a-real-key-0123456789"
    summary = sandbox.write("summary.md", "From an earlier command\n")
    sandbox.env |= {"GITHUB_STEP_SUMMARY": str(summary), "MY_API_KEY": secret}
    sandbox.evals("""
        class Leaky(Base):
            def predict(self, case):
                return "my key is " + os.environ["MY_API_KEY"]
    """)
    outcome = sandbox.run(f"--eval-markdown={summary}", "--eval-html=r.html", "--eval-csv=r.csv")
    assert outcome.code == 1
    assert summary.read_text(encoding="utf-8").startswith("From an earlier command\n\n\n## ❌")
    for name in ("summary.md", "r.html", "r.csv"):
        text = (sandbox.path / name).read_text(encoding="utf-8")
        assert "my key is" in text
        assert secret not in text


def test_a_recorded_ranking_and_timeline_reach_pytest_junit_and_the_command(sandbox, workers):
    sandbox.evals("""
        def search(n):
            documents = [{"id": "first", "text": "]]></failure>\\x1b"}, {"id": "second"}]
            record_step({"type": "retrieval", "documents": documents, "start": 0, "duration": 9})
            return "wrong"

        class Search(Base):
            class Meta:
                dataset = numbers(1)
                target = search
    """)
    outcome = sandbox.run("--junitxml=junit.xml", *workers)
    shown = sandbox.python("-m", "pytest_evals", "show", "--case", "0")
    for text in (outcome.text, sandbox.junit().find("testcase/failure").text, shown.text):
        assert "1. first  ]]></failure>\\x1b" in text
        assert "2. second" in text
    assert "#" * 32 in shown.text


def test_the_manuals_example(sandbox):
    pytest.importorskip("pandas")
    [(name, code)] = blocks("reports.md")
    sandbox.write(name, code + "print(report._repr_html_())\nprint(report)\n")
    outcome = sandbox.python(name)
    assert outcome.code == 0
    assert ["1", "bye", "BYE", "BYE!"] in [line.split() for line in outcome.text.splitlines()]
    assert "<strong>Gate failed</strong>" in outcome.text
    assert "Gate FAILED" in outcome.text
