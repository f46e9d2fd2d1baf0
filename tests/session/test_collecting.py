import pytest
from sandbox import once_each

SIMPLE = "class A(Base): pass\n"


def test_without_the_flag_nothing_happens(sandbox):
    sandbox.write("evals.py", "raise SystemExit('imported')")
    sandbox.write(
        "test_it.py",
        """
        import sys
        def test_light():
            ours = {name for name in sys.modules if name.startswith("pytest_evals.")}
            assert ours == {"pytest_evals.plugin", "pytest_evals.hookspecs"}
        """,
    )
    code, text = sandbox.pytest("-q")
    assert code == 0
    assert "eval" not in text
    assert not (sandbox.path / ".evals").exists()


@pytest.mark.parametrize("argument", ["evals.py", "evals.py::A::case[1]", "quality.py"])
def test_naming_an_eval_file_without_the_flag_gets_a_hint(sandbox, argument):
    sandbox.evals(SIMPLE, argument.partition("::")[0])
    assert "only with --evals" in sandbox.pytest(argument).text
    assert sandbox.take_calls() == []


def test_where_evals_are_found(sandbox, workers):
    sandbox.evals(SIMPLE + "def test_set(): yield {}")
    sandbox.evals(
        "from evals import A\nclass B(A): pass\nAlias = B\ndef test_x(): pass", "test_b.py"
    )
    sandbox.write("run_eval.py", "raise SystemExit('imported')")
    code, text = sandbox.run(*workers)
    assert (code, "21 passed" in text) == (0, True)
    assert [(e["file"], e["name"]) for e in sandbox.artifact()["evals"]] == [
        ("evals.py", "A"),
        ("test_b.py", "B"),
    ]
    assert "20 passed" in sandbox.run("-m", "evals", "--strict-markers", *workers).text
    assert "partial" not in sandbox.artifact()


def test_other_names_by_argument_or_ini(sandbox):
    sandbox.evals(SIMPLE, "quality.py")
    code, text = sandbox.run()
    assert code == 4
    assert "testpaths" in text
    assert "eval_files" in text
    assert sandbox.run("quality.py").code == 0
    assert sandbox.run("-o", "eval_files=qual*.py").code == 0


def test_any_id_gives_a_node_id_that_reruns_it(sandbox):
    ids = ["refund-1", "a b", "a::b[0]", "x" * 500, "日本語", "\0\n", "\ud83d", "a-b", "a  b"]
    sandbox.evals(f"""
        class A(Base):
            class Meta:
                dataset = [dict(id=i, input=n, answer=n) for n, i in enumerate({ids!a})]
    """)
    lines = sandbox.run("--collect-only", "-q").text.splitlines()[: len(ids)]
    assert lines[0] == "evals.py::A::case[refund-1]"
    assert max(map(len, lines)) < 80
    assert not (sandbox.path / ".evals").exists()
    assert sandbox.run(*lines[1::2], lines[1]).code == 0
    assert sandbox.take_calls() == ["1", "3", "5", "7"]
    assert sandbox.artifact()["partial"]


def test_k_and_lf_run_only_what_they_select(sandbox, workers):
    sandbox.evals("""
        async def shaky(n):
            return -1 if echo(n) in (2, 5) else n
        class A(Base):
            class Meta:
                target = shaky
    """)
    code, text = sandbox.run("-k", "3 or 4", *workers)
    assert (code, sorted(sandbox.take_calls())) == (0, ["3", "4"])
    assert "partial" in text.lower()
    result = sandbox.artifact()["evals"][0]
    assert (result["available"], result["selected"], result["total"]) == (10, 2, 2)
    assert sandbox.run("--min-pass-rate=0.8", *workers).code == 0
    assert sorted(sandbox.take_calls()) == once_each(10)
    assert sandbox.run("--lf", "--min-pass-rate=0.8", *workers).code == 1
    assert sorted(sandbox.take_calls()) == ["2", "5"]


def test_declaration_error_stops_everything_before_any_call(sandbox, workers):
    sandbox.evals("""
        class Fine(Base): pass
        class Typo(Base):
            class Meta:
                expected_field = "anwser"
    """)
    code, text = sandbox.run(*workers)
    assert (code, sandbox.take_calls()) == (2, [])
    assert "Typo: Meta.expected_field wants the field 'anwser'" in text
    assert "Did you mean 'answer'?" in text
    assert "pytest_evals/" not in text


def test_error_in_a_dataset_function_shows_only_the_users_frames(sandbox):
    sandbox.evals("""
        class A(Base):
            def cases(self):
                yield {}["gone"]
    """)
    code, text = sandbox.run()
    assert code == 2
    assert "KeyError: 'gone'" in text
    assert "pytest_evals/" not in text


def test_unseeded_shuffle_under_xdist_is_explained(sandbox):
    sandbox.evals("""
        import random
        class A(Base):
            def cases(self):
                return random.sample(numbers(50), 50)
    """)
    code, text = sandbox.run("-n2")
    assert (code, sandbox.take_calls()) == (4, [])
    assert "seed any shuffle" in text


def test_inherited_dataset_path_starts_at_the_file_that_declared_it(sandbox):
    sandbox.write("common/__init__.py", "")
    sandbox.write("common/rows.jsonl", '{"id": 1, "input": 1, "answer": 1}')
    sandbox.evals(
        """
        class Shared(Base):
            class Meta:
                abstract = True
                dataset = "rows.jsonl"
        """,
        "common/base.py",
    )
    sandbox.write("evals.py", "from common.base import Shared\nclass A(Shared): pass")
    assert sandbox.run().code == 0
    assert sandbox.statuses() == ["passed"]


def test_in_process_runs_do_not_disturb_each_other(sandbox):
    sandbox.write(
        "test_outer.py",
        """
        import pytest
        @pytest.mark.parametrize("again", range(3))
        def test_inner(pytester, again):
            pytester.makepyfile(evals='''
                from pytest_evals import Eval, exact_match
                async def same(text): return text
                class A(Eval):
                    class Meta:
                        dataset, target = [{"input": "a"}, {"input": "b"}], same
                        expected_field, scorers = "input", {"exact": exact_match}
            ''')
            pytester.runpytest_inprocess("-p", "evals", "--evals").assert_outcomes(passed=2)
        """,
    )
    assert sandbox.pytest("-p", "pytester").code == 0


def test_last_failed_reruns_an_ordinary_test_when_every_case_passed(sandbox, workers):
    sandbox.evals("class A(Base): pass")
    sandbox.write("test_it.py", "import os\ndef test_it(): assert os.path.exists('go')")
    sandbox.run()
    sandbox.write("go", "")
    code, text = sandbox.run("--lf", *workers)
    assert (code, "1 passed" in text) == (0, True)


def test_an_objects_id_follows_its_content_and_not_its_place(sandbox):
    ids = []
    for order in ("ab", "ba"):
        sandbox.evals(f"""
            import io
            class Page:
                def __init__(self, text): self.body = io.BytesIO(text.encode())
            class A(Base):
                class Meta:
                    dataset = [dict(input=Page(text), answer=1) for text in {order!r}]
                    target, case_id_field = bool, None
        """)
        sandbox.run()
        ids.append(list(sandbox.cases()))
    assert ids[0] == ids[1][::-1]
