"""`--fail-on-regression` fails on what it cannot see, through pytest, the command and Python."""

import pytest

ANY = ["--eval-baseline=base.json", "--fail-on-regression=any"]
SIGNIFICANT = ["--eval-baseline=base.json", "--fail-on-regression=significant"]

# WRONG and DOWN name the evals that answer wrongly, and that raise.
THIRTEEN = """
    def target_of(name):
        def target(n):
            if os.environ.get("DOWN") in (name, "all"):
                raise ConnectionError("down")
            return -1 if os.environ.get("WRONG") in (name, "all") else n
        return target
    for index in range(13):
        rows = [dict(id=n, input=n, answer=n) for n in range(8 * index, 8 * index + 8)]
        meta = type("Meta", (), dict(dataset=rows, target=target_of(f"E{index}")))
        globals()[f"E{index}"] = type(f"E{index}", (Base,), dict(Meta=meta, __module__=__name__))
"""


def command(sandbox, *arguments):
    return sandbox.python("-m", "pytest_evals", *arguments)


def make_baseline(sandbox):
    sandbox.run()
    assert command(sandbox, "baseline", "latest", "-o", "base.json").code == 0


def diff(sandbox, rule="any"):
    return command(sandbox, "diff", "base.json", "latest", "--fail-on-regression", rule)


def reasons(sandbox):
    return " ".join(sandbox.artifact()["gate"]["reasons"])


@pytest.fixture
def two_files(sandbox):
    sandbox.evals("class A(Base): pass", "a/evals.py")
    sandbox.evals("class B(Base): pass\nclass C(Base): pass", "b/evals.py")
    make_baseline(sandbox)
    return sandbox


@pytest.mark.parametrize(
    ("variable", "which", "reason"),
    [
        ("DOWN", "all", "most cases errored (8 of 8)"),
        ("WRONG", "all", "All evals together: significantly worse"),
        ("WRONG", "E5", "E5: no case passes, and 8 did in the baseline"),
    ],
)
def test_many_small_evals_cannot_hide_a_collapse(sandbox, workers, variable, which, reason):
    sandbox.evals(THIRTEEN)
    make_baseline(sandbox)
    sandbox.env[variable] = which
    assert sandbox.run(*SIGNIFICANT, *workers).code == 1
    assert reason in reasons(sandbox)
    code, text = diff(sandbox, "significant")
    assert (code, reason in text) == (1, True)


def test_a_run_that_mostly_errored_is_no_baseline(sandbox):
    sandbox.evals(THIRTEEN)
    sandbox.env["DOWN"] = "E3"
    sandbox.run("--eval-name=outage")
    code, text = command(sandbox, "baseline", "latest", "-o", "base.json")
    assert (code, "in E3, most cases errored" in text) == (4, True)
    assert not (sandbox.path / "base.json").exists()
    # Nor does it excuse wrong answers when it is named as a stored run.
    sandbox.env.update(DOWN="", WRONG="E3")
    assert sandbox.run("--eval-baseline=outage", "--fail-on-regression=any").code == 1
    assert "can show no regression" in reasons(sandbox)


def test_a_run_whose_target_skipped_itself_is_no_baseline(sandbox):
    sandbox.evals("class A(Base):\n    class Meta: target = lambda n: pytest.skip('no key')")
    sandbox.run()
    code, text = command(sandbox, "baseline", "latest", "-o", "base.json")
    assert (code, "most cases were not scored (10 of 10)" in text) == (4, True)


@pytest.mark.parametrize(("name", "variant"), [("Renamed", "old"), ("A", "new")])
def test_a_renamed_eval_or_variant(sandbox, workers, name, variant):
    declared = "class {}(Base):\n    class Meta: target, variants = None, {{{!r}: {}}}"
    sandbox.evals(declared.format("A", "old", "echo"))
    make_baseline(sandbox)
    sandbox.evals(declared.format(name, variant, "lambda n: -1"))
    assert sandbox.run(*ANY, *workers).code == 1
    assert "A[old]: it is in the baseline, but is gone" in reasons(sandbox)
    assert "renew the baseline" in reasons(sandbox)
    assert f"{name}[{variant}]: 10 of 10 cases did not pass" in reasons(sandbox)
    assert diff(sandbox).code == 1


def test_another_folders_run_as_the_baseline(sandbox):
    sandbox.evals("class A(Base): pass", "a/evals.py")
    sandbox.evals("class B(Base):\n    class Meta: target = lambda n: -1", "b/evals.py")
    sandbox.run("a")
    assert sandbox.run("b", "--eval-baseline=latest", "--fail-on-regression=any").code == 1


SKIPS = {
    "mark": "@pytest.mark.skipif('KEY' not in os.environ, reason='no key')",
    "fixture": (
        "@pytest.fixture(autouse=True, scope='module')\n"
        "def key(): os.environ.get('KEY') or pytest.skip('no key')"
    ),
    "file": "os.environ.get('KEY') or pytest.skip('no key', allow_module_level=True)",
}


@pytest.mark.parametrize("skip", SKIPS)
@pytest.mark.parametrize("optional", [False, True])
def test_a_wholly_skipped_eval_fails_unless_it_is_optional(sandbox, workers, skip, optional):
    sandbox.evals("class A(Base): pass", "a/evals.py")
    keyed = f"{SKIPS[skip]}\nclass Keyed(Base):\n    class Meta: optional = {optional}"
    sandbox.evals(keyed, "b/evals.py")
    sandbox.env["KEY"] = "1"
    make_baseline(sandbox)
    del sandbox.env["KEY"]
    code, text = sandbox.run(*ANY, "--min-pass-rate=0.8", *workers)
    verdict = text[text.index("Gate ") :]
    assert (code, "Keyed" in verdict, "skipped" in verdict) == (0 if optional else 1, True, True)
    assert diff(sandbox).code == code
    assert sandbox.run("b", *ANY, *workers).code == code


def test_the_verdict_names_a_skipped_eval_without_a_baseline(sandbox):
    sandbox.evals("class A(Base): pass\n@pytest.mark.skip\nclass Keyed(Base): pass")
    code, text = sandbox.run("--eval-markdown=summary.md", "--eval-html=report.html")
    assert (code, "Keyed: every case was skipped" in text[text.index("Gate ") :]) == (0, True)
    for report in ("summary.md", "report.html"):
        assert "every case was skipped" in (sandbox.path / report).read_text(encoding="utf-8")


@pytest.mark.parametrize("loss", ["renamed file", "deleted class", "abstract", "testpaths"])
def test_an_eval_that_is_no_longer_collected(two_files, workers, loss):
    if loss == "renamed file":
        (two_files.path / "b/evals.py").rename(two_files.path / "b/checks.py")
    elif loss == "deleted class":
        two_files.evals("class C(Base): pass", "b/evals.py")
    elif loss == "abstract":
        code = "class B(Base):\n    class Meta: abstract = True\nclass C(Base): pass"
        two_files.evals(code, "b/evals.py")
    else:
        two_files.write("pytest.ini", "[pytest]\ntestpaths = a")
    assert two_files.run(*ANY, "--min-pass-rate=0.8", *workers).code == 1
    assert "B: it is in the baseline, but is gone" in reasons(two_files)
    assert diff(two_files).code == 1


@pytest.mark.parametrize(
    "selection",
    ["a", "b/evals.py::B", "b/evals.py::C::case[1]", "--ignore=b", "--deselect=b", "-k 3 and B"],
)
def test_an_eval_that_was_not_asked_for_is_not_gone(two_files, selection):
    assert two_files.run(*ANY, *selection.split(" ", 1)).code == 0
    assert diff(two_files).code == 0


def test_shards_leave_a_gone_eval_to_merge(two_files):
    two_files.evals("class C(Base): pass", "b/evals.py")
    for shard in "12":
        flags = f"--eval-shard={shard}/2", f"--eval-json={shard}.json"
        assert two_files.run(*ANY, *flags).code == 0
    code, text = command(
        two_files, "merge", "1.json", "2.json", "-o=all.json", "--baseline=base.json"
    )
    assert (code, "B: it is in the baseline, but is gone" in text) == (1, True)


def test_evaluate_checks_only_its_own_eval(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                target, variants = None, {"x": echo, "y": echo}
        class B(Base): pass
    """)
    make_baseline(sandbox)
    script = """
        from evals import A, echo
        gate = dict(baseline="base.json", fail_on_regression="any", progress=False)
        print(A.evaluate(**gate).run.gate.reasons)
        print(A.evaluate(**gate, variants={"x": echo}).run.gate.reasons)
    """
    whole, narrowed = sandbox.python(sandbox.write("check.py", script)).text.splitlines()
    assert whole == "[]"
    assert narrowed.startswith("['A[y]: it is in the baseline, but is gone")


@pytest.mark.parametrize("id_field", ["id", None])
@pytest.mark.parametrize("edited", [19, 1])
def test_edited_inputs_that_now_fail_have_broken(sandbox, id_field, edited):
    sandbox.evals(f"""
        EDITED = int(os.environ.get("EDITED", 0))
        class A(Base):
            class Meta:
                dataset = [
                    dict(id=n, input=f"q{{n}}" + " " * (n < EDITED), answer=True) for n in range(20)
                ]
                target, case_id_field = str.isalnum, {id_field!r}
    """)
    make_baseline(sandbox)
    sandbox.env["EDITED"] = str(edited)
    assert sandbox.run(*ANY).code == 1
    assert diff(sandbox, "significant").code == (edited == 19)


def test_cases_chosen_by_their_outcome_get_no_p_value(sandbox, workers):
    sandbox.evals("""
        class A(Base):
            class Meta:
                dataset = numbers(40)
                target = lambda n: n if n % 2 or os.path.exists("lucky") else -1
    """)
    make_baseline(sandbox)
    sandbox.write("lucky", "")
    reports = "--eval-markdown=summary.md", "--eval-html=report.html"
    code, text = sandbox.run("--lf", "--eval-baseline=base.json", *reports, *workers)
    comparison = sandbox.artifact()["evals"][0]["comparison"]
    assert (code, len(comparison["fixed"]), comparison["p_value"]) == (0, 20, None)
    pages = [(sandbox.path / name).read_text("utf-8") for name in ("summary.md", "report.html")]
    for shown in (text, diff(sandbox).text, *pages):
        assert "fixed" in shown
        assert "p = " not in shown.split("<script")[0]
