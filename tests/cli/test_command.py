"""The command, on runs built from records."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from doc_blocks import ROOT
from made_runs import case, result, run

from pytest_evals.analysis.verdict import conclude
from pytest_evals.cli.main import main
from pytest_evals.store.files import read_run, write_run
from pytest_evals.store.records import GitState, MetricBound
from pytest_evals.store.runs import Store


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def command(capsys):
    def call(line, code=0):
        try:
            returned = main(shlex.split(line))
        except SystemExit as stop:
            returned = stop.code
        out, err = capsys.readouterr()
        assert returned == code, out + err
        return json.loads(out) if "--json" in line and code < 2 else out + err

    return call


def write(name, made):
    write_run(Path(name), made)


def store(*runs):
    folder = Store(Path(".evals"), conclude)
    for second, made in enumerate(runs):
        made.started = f"2026-01-02T03:04:{second:02}.000000+00:00"
        folder.finish(made, folder.begin(made))
    return folder


def write_shards(letters="PPPF", *, change=lambda shard: None, declared=(), **fields):
    for index in (1, 2):
        cases = [case(n, letter) for n, letter in enumerate(letters)][index - 1 :: 2]
        part = result(cases, fields={"available": len(letters)}, **dict(declared))
        shard = run(part, shard=(index, 2), git=GitState("abc", False), **fields)
        if index == 2:
            change(shard)
        write(f"{index}.json", shard)


@pytest.mark.parametrize(
    "name", ["", "list", "show", "diff", "merge", "baseline", "report", "prune"]
)
def test_help(command, name):
    text = command(f"{name} --help")
    assert "--json" in text
    assert "--eval-dir" in text


@pytest.mark.parametrize("line", ["report a.json --markdown", "baseline a.json -o"])
def test_a_dash_is_standard_output(command, capsys, line):
    write("a.json", run(result([case(0, "P"), case(1, "F")])))
    command(f"{line} file")
    assert main([*line.split(), "-"]) == 0
    out, err = capsys.readouterr()
    assert out == Path("file").read_text()
    assert err.startswith("Wrote -")
    assert not Path("-").exists()


@pytest.mark.parametrize("line", ["", "nope", "diff a", "prune", "prune --keep -1", "report"])
def test_wrong_usage_exits_4(command, line):
    assert "error:" in command(line, 4)


def test_the_command_does_not_import_pytest():
    write("a.json", run(result("PF")))
    arguments = [sys.executable, "-X", "importtime", "-m", "pytest_evals", "show", "a.json"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "1 of 2 cases did not pass" in done.stdout
    assert "_pytest" not in done.stderr


def test_list(command):
    assert command("list --json") == []
    store(run(result("PF"), name="older"), run(result("PP"), name="newer"))
    listed = command("--json list")
    assert [(item["name"], item["evals"][0]["passed"]) for item in listed] == [
        ("newer", 2),
        ("older", 1),
    ]
    assert "cases" not in listed[0]["evals"][0]
    assert "older" in command("list")
    assert command("list --json --eval-dir elsewhere") == []


def test_show(command):
    traced = case(9, "F", trace=[{"type": "tool", "name": "find_in_manual"}])
    store(run(result([*"FFFFFFFF", traced], fields={"node_id": "evals.py::Demo"})))
    assert "[c7]" not in command("show")
    assert "[c7]" in command("show latest --show-failures")
    assert "find_in_manual" in command("show --case c9")
    assert command("show --json --case evals.py::Demo::case[c9]")[0]["id"] == "c9"
    assert "has no case 'c99'" in command("show --case c99", 4)
    assert command("show --json")["evals"][0]["failed"] == 9


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"format": 1, "uu', "damaged"), (b"[]", "damaged"), (b'{"format": 2}', "newer")],
)
@pytest.mark.parametrize("line", ["show x", "diff x x", "merge x -o y", "baseline x -o y"])
def test_unusable_files_are_named(command, content, message, line):
    Path("x").write_bytes(content)
    assert message in command(line, 4)


def test_diff(command):
    write("a.json", run(result("PFP"), result("P", "Gone")))
    write("b.json", run(result("FPP"), min_pass_rate=1.0))
    assert "1 broke, 1 fixed" in command("diff a.json b.json")
    assert "1 case broke" in command("diff a.json b.json --fail-on-regression any", 1)
    data = command("diff a.json b.json --fail-on-regression significant --json", 1)
    assert "Gone: it is in the baseline, but is gone" in data["gate"]["reasons"][0]
    assert data["evals"][0]["comparison"]["broke"] == ["c0"]
    assert data["only_in_baseline"] == ["evals.py::Gone"]


def test_diff_with_an_incomplete_or_unrelated_run(command):
    write("a.json", run(result("PP")))
    write("cut.json", run(result("P", fields={"available": 2, "selected": 2})))
    write("other.json", run(result([case(7)])))
    assert "Incomplete" in command("diff a.json cut.json")
    assert "no result" in command("diff a.json cut.json --fail-on-regression any", 1)
    assert "incomplete" in command("diff cut.json a.json --fail-on-regression any", 1)
    assert "no case is in common" in command("diff a.json other.json", 4)


def test_merge_keeps_recorded_gates_unless_given_others(command):
    write_shards(min_pass_rate=0.8)
    assert "below the minimum 0.8" in command("merge 2.json 1.json -o m.json", 1)
    assert [item.id for item in read_run(Path("m.json")).evals[0].cases] == ["c0", "c1", "c2", "c3"]
    assert command("merge 1.json 2.json -o m.json --min-pass-rate 0.75 --json")["gate"]["passed"]
    assert "0.75?" in command("merge 1.json 2.json -o m.json --min-pass-rate 75", 4)


def test_merge_never_drops_a_regression_gate(command):
    baseline = run(result("PPPP"))
    write_shards(fail_on_regression="any", baseline=baseline)
    assert "Add --baseline" in command("merge 1.json 2.json -o m.json", 4)
    store(baseline)
    assert "1 case broke" in command("merge 1.json 2.json -o m.json", 1)


def test_merge_loads_metric_hooks(command):
    declared = {"gates": (MetricBound("mine", 3),)}
    write_shards(declared=declared, extra_metrics=lambda _: {"mine": 5})
    assert "add -p conftest.py" in command("merge 1.json 2.json -o m.json", 1)
    Path("merge_hooks.py").write_text("def pytest_evals_metrics(r): return {'mine': r.passed}")
    for plugin in ("merge_hooks", "merge_hooks.py"):
        merged = command(f"merge 1.json 2.json -o m.json -p {plugin} --json")
        assert merged["evals"][0]["metrics"]["mine"] == 3
    assert "Cannot import absent" in command("merge 1.json 2.json -o m.json -p absent", 4)
    assert "has no function" in command("merge 1.json 2.json -o m.json -p json", 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda shard: setattr(shard, "shard", None), "not a shard"),
        (lambda shard: setattr(shard, "shard", (1, 2)), "1/2 is repeated"),
        (lambda shard: setattr(shard, "shard", (2, 3)), "different splits"),
        (lambda shard: setattr(shard.git, "commit", "def"), "different commits"),
        (lambda shard: shard.git.changes.update({"agent.py": "1"}), "versions of agent.py"),
        (lambda shard: shard.evals.clear(), "different evals"),
        (lambda shard: setattr(shard.evals[0].declaration, "threshold", 0.5), "threshold"),
        (lambda shard: setattr(shard.evals[0], "available", 5), "5 and 4 cases"),
        (lambda shard: setattr(shard.evals[0], "code_digest", "x"), "different code"),
        (lambda shard: setattr(shard.evals[0].cases[0], "id", "c0"), "same cases"),
        (lambda shard: setattr(shard.evals[0], "selected", 1), "same cases"),
    ],
)
def test_merge_refuses_mismatched_shards(command, change, message):
    write_shards(change=change)
    assert message in command("merge 1.json 2.json -o m.json", 4)
    assert not Path("m.json").exists()


def test_merge_with_a_missing_or_unfinished_shard(command):
    write_shards("PPPP", change=lambda shard: shard.evals[0].cases.pop())
    assert "2/2 is missing" in command("merge 1.json -o m.json", 4)
    assert "no result for 1 of 4" in command("merge 1.json 2.json -o m.json --min-pass-rate 0", 1)


def test_a_baseline_is_small_sorted_and_repeatable(command):
    def write_baseline(name, duration):
        long = case(10, output="start " + "x" * 9000 + " end", duration=duration, latency=duration)
        write("run.json", run(result([case(2, "E"), long, case(1, "F")]), duration=duration))
        assert "1 errored" in command(f"baseline run.json -o {name}")
        return Path(name).read_text()

    text = write_baseline("a.json", 1.0)
    assert text == write_baseline("b.json", 2.0)
    assert len(text) < 2000
    lines = [json.loads(line.rstrip(",")) for line in text.splitlines() if '"id"' in line]
    assert [line["id"] for line in lines] == ["c1", "c10", "c2"]
    assert (lines[1]["output"][:5], lines[1]["output"][-3:]) == ("start", "end")
    assert (lines[1]["altered"], lines[2]["error"]) == (["cut"], "ValueError: down")


def test_a_baseline_compares_as_its_run_does(command):
    write("a.json", run(result(["PPP", "PPF", "FFE", "PPP"], repeats=3)))
    write("b.json", run(result(["PFF", "PFF", "FFF", "PPP"], repeats=3)))
    command("baseline a.json -o small.json")
    whole, small = (
        command(f"diff {name} b.json --json")["evals"][0]["comparison"] | {"against": ""}
        for name in ("a.json", "small.json")
    )
    assert small == whole
    assert "right" in command("diff small.json b.json")


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (run(result("P"), partial=True), "partial"),
        (run(result("P"), shard=(1, 2)), "shard"),
        (run(result("P", fields={"selected": 2})), "incomplete"),
        (run(result("S")), "no results"),
    ],
)
def test_only_a_whole_run_can_be_a_baseline(command, made, message):
    write("run.json", made)
    assert message in command("baseline run.json -o b.json", 4)


@pytest.mark.parametrize(
    "line",
    [
        "baseline a.json -o ./a.json",
        "merge 1.json 2.json -o 2.json",
        "merge 1.json 2.json --baseline a.json -o a.json",
        "report a.json --csv a.json",
        "report 1.json --baseline a.json --html a.json",
    ],
)
def test_no_command_writes_over_its_input(command, line):
    write_shards()
    write("a.json", run(result("PPPP")))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "inputs" in command(line, 4)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_report(command):
    store(run(result("PP"), name="old"), run(result("PF")))
    written = command("report --baseline old --html r.html --markdown r.md --csv r.csv --json")
    assert all("c1" in Path(path).read_text(encoding="utf-8") for path in written.values())
    assert "broke" in Path("r.md").read_text(encoding="utf-8")
    assert "twice" in command("report --html r --csv r", 4)


def test_prune_spares_other_files_and_a_run_in_progress(command):
    old, new, running = run(result("P")), run(result("P")), run(result(""))
    folder = store(old, new)
    running.started = "2020-01-01T00:00:00.000000+00:00"
    journal = folder.begin(running)
    Path(".evals/notes.txt").touch()
    assert command("prune --keep 1 --json") == {"deleted": [old.uuid]}
    assert [item["uuid"] for item in command("list --json")] == [running.uuid, new.uuid]
    assert Path(".evals/notes.txt").exists()
    journal.close()


def test_the_manuals_commands_work(command):
    named = case(0, id="refund-1")
    store(run(result([named]), name="before"), run(result([named]), name="after"))
    page = (ROOT / "docs/command.md").read_text(encoding="utf-8").splitlines()
    lines = [line.removeprefix("$ pytest-evals ") for line in page if line.startswith("$ ")]
    assert len(lines) > 5
    assert all(map(command, lines))
