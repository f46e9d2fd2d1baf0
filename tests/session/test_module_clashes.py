"""An eval never measures another folder's module of the same name."""

import pytest

MODES = ["prepend", "append", "importlib"]
PARENT_ON_PATH = "\n    sys.path.insert(0, str(Path(__file__).parent.parent))"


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


IN_SUBFOLDER = NAMED.replace("parent.name", "parent.parent.name") % ""


def assert_refused(outcome, *files):
    assert outcome.code == 2
    (message, *_) = [line for line in outcome.text.splitlines() if "two modules are named" in line]
    for part in (*files, "Rename one"):
        assert part in message


@pytest.mark.parametrize("mode", MODES)
def test_evals_that_each_put_their_parent_on_the_path(two_agents, workers, mode):
    for folder in "ab":
        code = PARENT_ON_PATH + "\n    import agent" + IN_SUBFOLDER
        two_agents.evals(code, f"{folder}/evals/evals.py")
    assert_refused(two_agents.run(f"--import-mode={mode}", *workers), "a/agent.py", "b/agent.py")
    assert two_agents.run(f"--import-mode={mode}", "b").code == 0


def test_a_clash_behind_a_shared_module(two_agents):
    two_agents.write("pytest.ini", "[pytest]\npythonpath = shared")
    two_agents.write("shared/runner.py", "import agent")
    for folder in "ab":
        code = PARENT_ON_PATH + "\n    from runner import agent" + IN_SUBFOLDER
        two_agents.evals(code, f"{folder}/evals/evals.py")
    assert_refused(two_agents.run(), "a/agent.py", "b/agent.py")


@pytest.mark.parametrize("mode", ["prepend", "append"])
def test_modules_beside_the_eval_files(two_agents, mode):
    for folder in "ab":
        two_agents.evals("\n    import agent" + NAMED % "", f"{folder}/evals.py")
    assert_refused(two_agents.run(f"--import-mode={mode}"), "a/agent.py", "b/agent.py")


@pytest.mark.parametrize("file", ["evals.py", "test_named.py"])
def test_a_module_that_another_folders_test_imported(two_agents, file):
    two_agents.write("a/test_it.py", "import agent\ndef test_it(): assert agent.NAME == 'a'")
    two_agents.evals("\n    import agent" + NAMED % "", f"b/{file}")
    assert_refused(two_agents.run(), "a/agent.py", "b/agent.py")


@pytest.mark.parametrize("paths", [[], ["a/checks", "b/checks"]])
def test_modules_beside_each_conftest(two_agents, paths):
    for folder in "ab":
        two_agents.write(f"{folder}/conftest.py", "")
        two_agents.evals("\n    import agent" + IN_SUBFOLDER, f"{folder}/checks/evals.py")
    assert_refused(two_agents.run(*paths), "a/agent.py", "b/agent.py")


@pytest.mark.parametrize("file", ["a/app/__init__.py", "a/app/other.py"])
def test_a_module_in_a_folder_that_is_no_package(sandbox, file):
    sandbox.write(file, "")
    for folder in "ab":
        sandbox.write(f"{folder}/app/agent.py", f"NAME = {folder!r}")
        sandbox.evals("\n    from app import agent" + NAMED % "", f"{folder}/evals.py")
    assert_refused(sandbox.run(), "a/app/agent.py", "b/app/agent.py")


def test_a_module_that_is_imported_only_when_the_target_runs(two_agents, workers):
    for folder in "ab":
        code = """
            class Named(Base):
                def predict(self, case):
                    import agent
                    return case.input
        """
        two_agents.evals(code, f"{folder}/evals.py")
    code, text = two_agents.run(*workers)
    assert code != 0
    assert "two modules are named 'agent'" in text
    assert not two_agents.artifact()["gate"]["passed"]


@pytest.mark.parametrize(
    "setup",
    [
        "sys.path.insert(0, SOURCE); import agent; sys.path.pop(0)",
        "@pytest.fixture(autouse=True)\ndef path(monkeypatch): monkeypatch.syspath_prepend(SOURCE)",
    ],
    ids=["at import", "in a fixture"],
)
def test_a_folder_that_was_on_the_path_only_for_a_while(sandbox, setup):
    for folder in "ab":
        sandbox.write(f"{folder}/src/agent.py", "run = int")
        code = f"SOURCE = os.path.abspath('{folder}/src')\n{setup}\nclass A(Base):\n"
        code += "    def predict(self, case): import agent; return agent.run(case.input)"
        sandbox.evals(code, f"{folder}/evals/evals.py")
    code, text = sandbox.run()
    assert (code != 0, "a/src/agent.py and b/src/agent.py" in text) == (True, True)
    assert "--eval-resume" not in text
    assert sandbox.run("b").code == 0


def test_evals_that_import_from_their_conftest(sandbox):
    for folder in "ab":
        sandbox.write(f"{folder}/conftest.py", f"NAME = {folder!r}")
        sandbox.evals("\n    import conftest as agent" + NAMED % "", f"{folder}/evals.py")
    assert_refused(sandbox.run("a", "b"), "a/conftest.py", "b/conftest.py")
    assert sandbox.run().code == 0


@pytest.mark.parametrize("is_used", [False, True])
def test_a_name_clashes_only_for_an_eval_that_could_import_it(sandbox, is_used):
    for file in ("conftest.py", "utils.py", "tests/utils.py", "app/__init__.py"):
        sandbox.write(file, "")
    sandbox.write("app/agent.py", "import utils" if is_used else "")
    sandbox.write("tests/test_it.py", "import utils\ndef test_it(): pass")
    sandbox.evals("import app.agent\nclass A(Base): pass", "verify/evals.py")
    assert sandbox.run().code == (2 if is_used else 0)


@pytest.mark.parametrize("mode", MODES)
def test_two_folders_may_each_have_an_evals_file(sandbox, workers, mode):
    for folder in "ab":
        sandbox.write(f"{folder}/rows.csv", f"id,input,answer\n1,x,{folder}\n")
        code = f"""
            class Same(Base):
                class Meta:
                    dataset = "rows.csv"
                    target = lambda _: {folder!r}
        """
        sandbox.evals(code, f"{folder}/evals.py")
    assert sandbox.run(f"--import-mode={mode}", *workers).code == 0
    assert [sandbox.cases(index)["1"]["output"] for index in (0, 1)] == ["a", "b"]


def test_packages_and_full_names_end_the_clash(two_agents):
    for folder in "ab":
        two_agents.write(f"{folder}/__init__.py", "")
        two_agents.evals(f"\n    from {folder} import agent" + NAMED % "", f"{folder}/evals.py")
    code, text = two_agents.run()
    assert (code, "2 passed" in text) == (0, True)


def test_a_test_folder_named_like_the_package_does_not_import_it_twice(sandbox):
    sandbox.write("app/__init__.py", "open('calls.log', 'a').write('imported ')")
    sandbox.write("conftest.py", "import app")
    sandbox.write("tests/app/test_inner.py", "import app\ndef test_it(): pass")
    sandbox.write("tests/test_outer.py", "import app\ndef test_it(): pass")
    sandbox.evals("class A(Base):\n    class Meta: target = int")
    assert (sandbox.run().code, sandbox.take_calls()) == (0, ["imported"])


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
