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


@pytest.mark.parametrize("mode", ["prepend", "append"])
def test_two_folders_keep_their_own_evals_and_modules(sandbox, workers, mode):
    for folder in "ab":
        sandbox.write(f"{folder}/agent.py", f"NAME = {folder!r}")
        sandbox.write(f"{folder}/rows.csv", f"id,input,answer\n1,x,{folder}{folder}\n")
        sandbox.evals(
            """
            from agent import NAME
            def both(_):
                import agent
                return NAME + agent.NAME
            class Same(Base):
                class Meta:
                    dataset = "rows.csv"
                    target = both
            """,
            f"{folder}/evals.py",
        )
    assert sandbox.run(f"--import-mode={mode}", *workers).code == 0
    assert [sandbox.cases(index)["1"]["output"] for index in (0, 1)] == ["aa", "bb"]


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


@pytest.fixture
def two_agents(sandbox):
    for folder in "ab":
        sandbox.write(f"{folder}/agent.py", f"NAME = {folder!r}")
    return sandbox


NAMED = """
    class Named(Base):
        class Meta:
            dataset = [dict(id=1, input=1, answer=Path(__file__).parent.name)]
        def predict(self, case%s):
            return agent.NAME
"""


@pytest.mark.parametrize("file", ["evals.py", "test_named.py"])
def test_another_folders_test_does_not_lend_its_module(two_agents, workers, file):
    test = "import agent\ndef test_it(): assert __import__('agent').NAME == 'a'"
    two_agents.write("a/test_it.py", test)
    two_agents.evals("\n    import agent" + NAMED % "", f"b/{file}")
    code, text = two_agents.run(*workers)
    assert (code, "2 passed" in text) == (0, True)


def test_each_conftest_gets_its_own_folders_module_or_is_refused(two_agents):
    fixture = "import pytest, agent as own\n@pytest.fixture\ndef agent(): return own"
    for folder in "ab":
        two_agents.write(f"{folder}/conftest.py", fixture)
        two_agents.evals(NAMED % ", agent", f"{folder}/evals.py")
    assert two_agents.run().code == 0
    code, text = two_agents.run("a", "b")
    assert (code, "in place of its own" in text) == (2, True)


def test_a_test_folder_named_like_the_package_does_not_import_it_twice(sandbox):
    sandbox.write("app/__init__.py", "open('calls.log', 'a').write('imported ')")
    sandbox.write("conftest.py", "import app")
    sandbox.write("tests/app/test_inner.py", "import app\ndef test_it(): pass")
    sandbox.write("tests/test_outer.py", "import app\ndef test_it(): pass")
    sandbox.evals("class A(Base):\n    class Meta: target = int")
    assert (sandbox.run().code, sandbox.take_calls()) == (0, ["imported"])


@pytest.mark.parametrize("flags", [["--evals"], []])
def test_ordinary_tests_import_what_they_do_without_evals(sandbox, flags):
    sandbox.write("pytest.ini", "[pytest]\npythonpath = .")
    sandbox.write("conftest.py", "import utils")
    for file in ("utils", "tests/utils", "agent", "demo/agent"):
        sandbox.write(f"{file}.py", f"NAME = {file!r}")
    check = "import agent, utils\ndef test_it(): assert agent.NAME + utils.NAME == 'agentutils'"
    sandbox.write("tests/test_it.py", check)
    for folder, wanted in (("demo", "demo/agent"), ("tests", "agent")):
        code = NAMED.replace("Path(__file__).parent.name", repr(wanted)) % ""
        sandbox.evals("\n    import agent" + code, f"{folder}/evals.py")
    code, text = sandbox.pytest(*flags)
    assert (code, f"{3 if flags else 1} passed" in text) == (0, True)


@pytest.mark.parametrize("paths", [[], ["a/checks", "b/checks"]])
def test_an_eval_gets_the_module_beside_its_conftest(two_agents, paths):
    for folder in "ab":
        two_agents.write(f"{folder}/conftest.py", "")
        code = NAMED.replace("parent.name", "parent.parent.name") % ""
        two_agents.evals("\n    import agent" + code, f"{folder}/checks/evals.py")
    code, text = two_agents.run(*paths)
    assert (code, "2 passed" in text) == (0, True)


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


@pytest.mark.parametrize(
    ("files", "mode"),
    [
        ({"conftest.py": "import sys, os; sys.path.insert(0, os.path.abspath('src'))"}, "prepend"),
        ({"conftest.py": "", "pytest.ini": "[pytest]\npythonpath = src"}, "append"),
    ],
    ids=["added by conftest.py", "pythonpath"],
)
def test_a_folder_that_the_project_put_first_stays_first(sandbox, files, mode):
    for name, text in files.items():
        sandbox.write(name, text)
    for folder in ("src", "."):
        sandbox.write(f"{folder}/agent.py", f"NAME = {folder!r}")
    sandbox.write("src/test_inside.py", "def test_it(): pass")
    sandbox.write("tests/test_it.py", "import agent\ndef test_it(): assert agent.NAME == 'src'")
    code = NAMED.replace("Path(__file__).parent.name", "'src'") % ""
    sandbox.evals("\n    import agent" + code, "tests/evals.py")
    code, text = sandbox.run(f"--import-mode={mode}")
    assert (code, "3 passed" in text) == (0, True)


def test_a_test_in_a_package_patches_the_module_that_it_imported(two_agents):
    two_agents.write("conftest.py", "")
    two_agents.write("agent.py", "NAME = 'root'")
    two_agents.write("a/tests/__init__.py", "")
    test = """
        import agent
        def test_it(monkeypatch):
            monkeypatch.setattr("agent.NAME", "fake")
            assert agent.NAME == "fake"
    """
    two_agents.write("a/tests/test_it.py", test)
    two_agents.evals("\n    import agent" + NAMED % "", "a/evals.py")
    code, text = two_agents.run()
    assert (code, "2 passed" in text) == (0, True)
