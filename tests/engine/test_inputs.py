"""What a run read: the changes that stop a resume or a merge, and those that do not."""

import json

import pytest

from pytest_evals.engine.main_program import without_resume_keywords
from pytest_evals.engine.settings import ignored_variables_in_ini
from pytest_evals.engine.variables import dotenv_hash, hash_variables

# Case 1 errors until the file "go" exists. The agent reads one prompt as it is imported, and
# another only when it is called.
AGENT = """
    import os
    from pathlib import Path
    SYSTEM = (Path(__file__).parent / "prompts" / "system.txt").read_text()
    def ask(n):
        import tools
        with open("calls.log", "a") as log:
            log.write(f"{n}\\n")
        Path("prompts/" + "late" + ".md").read_text()
        os.environ["SET_BY_THE_RUN"] = str(os.getpid())
        os.getenv("OPENAI_MODEL"), os.getenv("OPENAI_API_KEY"), os.getenv("PYTEST_CURRENT_TEST")
        assert n != 1 or os.path.exists("g" + "o")
        return n
"""
EVALS = """
    import agent
    class A(Base):
        class Meta:
            dataset, target = numbers(4), agent.ask
"""
LOAD_DOTENV = """
    import os
    for line in open(".env"):
        os.environ.setdefault(*line.strip().split("="))
"""


@pytest.fixture
def project(sandbox):
    sandbox.evals(EVALS)
    sandbox.write("agent.py", AGENT)
    for name in ("tools.py", "prompts/system.txt", "prompts/late.md", "README.md", "unread.cfg"):
        sandbox.write(name, "# Be brief.")
    sandbox.env |= {"OPENAI_MODEL": "small-model", "OPENAI_API_KEY": "first"}
    return sandbox


@pytest.fixture(params=["pytest", "xdist", "evaluate"])
def run(request, project):
    """Runs the eval in one of three ways, and returns what was printed."""

    def call(*, resume=False):
        project.take_calls()
        if request.param == "evaluate":
            keyword = "resume=True" * resume
            project.write("script.py", f"import evals\nevals.A.evaluate({keyword})")
            return project.python("script.py").text
        workers = ["-n2"] * (request.param == "xdist")
        return project.run(*workers, *["--eval-resume"] * resume).text

    return call


def assert_resumes(project, run):
    project.write("go", "")
    run(resume=True)
    assert project.take_calls() == ["1"]


def test_every_changed_file_and_variable_is_named(project, run):
    run()
    for name in ("tools.py", "prompts/system.txt", "prompts/late.md"):
        project.write(name, "# Be thorough.")
    project.env["OPENAI_MODEL"] = "large-model"
    named = "changed since: prompts/late.md, prompts/system.txt, tools.py, $OPENAI_MODEL."
    assert named in run(resume=True)
    assert project.take_calls() == []


def test_what_has_no_bearing_does_not_stop_a_resume(project, run):
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "Start")
    project.write("unread.cfg", "Edited before the run, and committed after it.")
    run()
    project.write("README.md", "More words.")
    project.write("never_imported.py", "")
    project.git("commit", "-qam", "Next")
    project.env |= {"OPENAI_API_KEY": "second", "NAMED_NOWHERE": "1"}
    assert_resumes(project, run)
    stored = json.dumps(project.artifact()["inputs"])
    assert "OPENAI_MODEL" in stored
    assert not any(text in stored for text in ("small-model", "API_KEY", "SET_BY_THE_RUN"))


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_tracked_file_counts_though_python_did_not_read_it(project, is_committed):
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "Start")
    project.run()
    project.write("unread.cfg", "Read by a server.")
    if is_committed:
        project.git("commit", "-qam", "Next")
    assert "changed since: unread.cfg." in project.run("--eval-resume").text
    (project.path / ".git").rename(project.path / ".away")
    assert "git cannot compare" in project.run("--eval-resume").text


def test_a_changed_option_is_named(project):
    project.run()
    assert "A's repeats (from 1 to 2)" in project.run("--eval-resume", "--eval-repeats=2").text


def test_a_variable_that_was_not_set_counts_unless_it_is_ignored(project, run):
    del project.env["OPENAI_MODEL"]
    run()
    project.env["OPENAI_MODEL"] = "large-model"
    assert "changed since: $OPENAI_MODEL." in run(resume=True)
    project.write("pytest.ini", "[pytest]\neval_ignore_env = OTHER OPENAI_*")
    assert_resumes(project, run)


def test_a_dotenv_file_counts_but_for_its_secrets(project, run):
    project.env = {name: value for name, value in project.env.items() if "OPENAI" not in name}
    project.write("settings.py", LOAD_DOTENV)
    project.write("conftest.py", "import settings")
    project.evals("    import settings" + EVALS)
    project.write(".env", "OPENAI_MODEL=small\nOPENAI_API_KEY=first")
    run()
    project.write(".env", "OPENAI_MODEL=large\nOPENAI_API_KEY=first")
    assert "changed since: .env" in run(resume=True)
    project.write(".env", "OPENAI_MODEL=small\nOPENAI_API_KEY=second")
    assert_resumes(project, run)


def test_the_record_outlives_a_kill_and_passes_to_the_next_resume(sandbox):
    sandbox.evals("""
        def target(n):
            if n == 0:
                Path("prompt.txt").read_text()
            return os._exit(9) if n == 2 else n
        class A(Base):
            class Meta: target = target
    """)
    sandbox.write("prompt.txt", "Be brief.")
    assert [sandbox.run().code, sandbox.run("--eval-resume").code] == [9, 9]
    sandbox.write("prompt.txt", "Be thorough.")
    assert "changed since: prompt.txt." in sandbox.run("--eval-resume").text


def test_a_file_that_the_run_writes_and_an_installed_one_do_not_count(sandbox, workers):
    sandbox.evals("""
        sys.path.append(".venv/lib/site-packages")
        import library
        def target(n):
            Path("cache.json").read_text()
            if n == 9:
                Path("draft").write_text(str(os.getpid()))
                os.replace("draft", "cache.json")
            return 1 // n
        class A(Base):
            class Meta: target = target
    """)
    sandbox.write("cache.json", "")
    sandbox.write(".venv/lib/site-packages/library.py", "")
    sandbox.run(*workers)
    files = sandbox.artifact()["inputs"]["files"]
    assert [name for name, state in files.items() if state] == ["evals.py"]
    assert sandbox.run("--eval-resume", *workers).code == 1


def test_merge_compares_what_both_shards_read(project):
    def merged():
        project.run("--eval-shard=2/2", "--eval-json=2.json")
        return project.python("-m", "pytest_evals", "merge", "1.json", "2.json", "-o", "m.json")

    project.write("go", "")
    project.run("--eval-shard=1/2", "--eval-json=1.json", "-n2")
    assert merged().code == 0
    del project.env["OPENAI_MODEL"]
    code, text = merged()
    assert (code, "different values of $OPENAI_MODEL" in text) == (4, True)
    project.write("pytest.ini", "[pytest]\neval_ignore_env = OPENAI_MODEL")
    assert merged().code == 0
    project.write("prompts/late.md", "Be thorough.")
    code, text = merged()
    assert (code, "different versions of prompts/late.md" in text) == (4, True)


def test_evaluate_twice_in_one_process(project):
    script = """
        import os, pathlib, evals, pytest
        first = evals.A.evaluate()
        os.environ["OPENAI_MODEL"] = "large-model"
        with pytest.raises(Exception, match=r"changed since: .OPENAI_MODEL\\. "):
            evals.A.evaluate(resume=True)
        pathlib.Path("g" + "o").touch()
        assert evals.A.evaluate(resume=True, ignore_env=["OPENAI_MODEL"]).passed == 4
        forced = evals.A.evaluate(resume_from=first, force_resume=True)
        assert forced.run.resumed_despite == ["$OPENAI_MODEL"]
    """
    project.write("script.py", script)
    assert project.python("script.py").code == 0
    assert project.take_calls() == [*"012311"]


DECLARATION = """
from evals import Base, Path, echo
MODEL = %r
class B(Base):
    class Meta:
        target = lambda n: n if echo(n) or Path("g" + "o").exists() else MODEL + 1
"""
# IPython keeps each cell that it has run in the list `_ih`.
NOTEBOOK = """
import sys
_ih = []
for cell in sys.argv[1:]:
    _ih.append(cell)
    exec(cell, globals())
"""


@pytest.mark.parametrize("where", ["command", "notebook"])
def test_code_without_a_file_is_compared_by_its_text(project, where):
    def evaluate(model, keyword, *other_cells):
        cells = [DECLARATION % model, *other_cells, f"report = B.evaluate({keyword})"]
        if where == "command":
            return project.python("-c", cells[0] + cells[-1]).text
        return project.python("-c", NOTEBOOK, *cells).text

    evaluate("small", "")
    project.write("go", "")
    project.take_calls()
    assert "changed since: <interactive>." in evaluate("large", "resume=True")
    evaluate("small", "resume=True", "print(B.Meta)", DECLARATION % "small")
    assert project.take_calls() == ["0"]


def test_code_whose_text_is_lost_needs_force(project):
    def evaluate(keyword):
        return project.python("-", typed=f"{DECLARATION % 'small'}B.evaluate({keyword})").text

    evaluate("")
    project.take_calls()
    assert "it is in no file, so it cannot be compared" in evaluate("resume=True")
    evaluate("force_resume=True")
    assert project.take_calls() == ["0"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(resume=True, force_resume=True)"),
        ("f(a=1)", "f(resume_from='ab12', a=1)"),
        ("f(\n  a=1,\n)", "f(\n  a=1,\n  resume=True,\n  ignore_env=['A', 'B'],\n)"),
        ("f(shard='1/2')", "f(shard='2/2')"),
    ],
)
def test_asking_to_resume_is_no_change_of_code(before, after):
    assert without_resume_keywords(before) == without_resume_keywords(after)


@pytest.mark.parametrize(
    ("name", "one", "other", "differs"),
    [
        ("MAX_TOKENS", "100", "200", True),
        ("DB_PASSWORD", "abc", "a-much-longer-password-1", False),
        ("CARD_PIN", "1234", "4321", False),
        ("SLACK_WEBHOOK_URL", "https://example.com/a1b2c3", "https://example.com/d4e5f6", False),
        ("DATABASE_URL", "postgres://app:abc@one/db", "postgres://app:x9-long-pw@one/db", False),
        ("DATABASE_URL", "postgres://app:abc@one/db", "postgres://app:abc@two/db", True),
    ],
)
def test_secrets_are_not_compared(name, one, other, differs):
    assert (hash_variables({name: one}) != hash_variables({name: other})) == differs
    assert (dotenv_hash(f"{name}={one}") != dotenv_hash(f'export {name}="{other}"')) == differs


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\neval_ignore_env = "A B"'),
        ("pyproject.toml", '[tool.pytest]\neval_ignore_env = ["A", "B"]'),
        ("pytest.toml", '[pytest]\neval_ignore_env = ["A", "B"]'),
        ("setup.cfg", "[tool:pytest]\neval_ignore_env =\n  A\n  B"),
    ],
)
def test_the_ini_option_is_read_without_pytest(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert ignored_variables_in_ini(tmp_path) == ["A", "B"]


def test_a_file_that_an_earlier_run_in_the_process_read_and_kept(sandbox):
    sandbox.evals("""
        import functools
        prompt = functools.cache(lambda: Path("pro" + "mpt.txt").read_text())
        class A(Base):
            class Meta: target = lambda n: prompt()[0 // n]
    """)
    sandbox.write("prompt.txt", "Be brief.")
    sandbox.python("-c", "from evals import A; A.evaluate(); A.evaluate()")
    sandbox.write("prompt.txt", "Be thorough.")
    assert "changed since: prompt.txt." in sandbox.run("--eval-resume").text


@pytest.mark.parametrize(
    "target", ["functools.partial(ask, size=model)", "Bot(model)", "Bot(model).__call__"]
)
def test_one_script_that_makes_a_target_for_each_model(sandbox, target):
    script = f"""
        import functools
        def ask(n, size): return 1 // n
        class Bot:
            def __init__(self, model): self.model = model
            def __call__(self, n): return 1 // n
        class A(Base): pass
        for model in ("small", "large"):
            A.evaluate(target={target}, resume=model == "large")
    """
    sandbox.evals(script, "script.py")
    assert "the arguments or the model of A's target" in sandbox.python("script.py").text


def commit_all(project):
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "Commit")


def run_shard(project, number, *flags):
    project.write("go", "")
    project.run(f"--eval-shard={number}/2", f"--eval-json={number}.json", *flags)


def merge(project, *flags):
    return project.python("-m", "pytest_evals", "merge", "1.json", "2.json", "-o", "m.json", *flags)


def test_merge_compares_the_commits_of_shards(project):
    project.write(".gitignore", "*.json\n*.log\ngo\n__pycache__")
    commit_all(project)
    run_shard(project, 1)
    project.write("README.md", "More words.")
    commit_all(project)
    run_shard(project, 2)
    assert merge(project).code == 0
    project.write("unread.cfg", "Read by a server.")
    commit_all(project)
    run_shard(project, 2)
    assert "different versions of unread.cfg." in merge(project).text
    (project.path / ".git").rename(project.path / ".away")
    assert "git cannot compare" in merge(project).text


def test_merge_compares_an_untracked_dataset(sandbox):
    sandbox.evals("class A(Base):\n    class Meta: dataset = 'rows.csv'")
    for number in (1, 2):
        rows = "".join(f"{n},{n},{number}\n" for n in range(8))
        sandbox.write("rows.csv", f"id,input,answer\n{rows}")
        run_shard(sandbox, number)
    assert "different versions of rows.csv." in merge(sandbox).text


def test_a_rescore_does_not_let_two_models_be_merged(project):
    for number in (1, 2):
        project.env["OPENAI_MODEL"] = f"model-{number}"
        run_shard(project, number, f"--eval-name=shard{number}")
    for number in (1, 2):
        run_shard(project, number, f"--eval-rescore=shard{number}")
    code, text = merge(project)
    assert (code, "not rescores of one run" in text) == (4, True)


def test_a_forced_run_is_refused_as_a_baseline(project):
    project.run()
    project.write("go", "")
    project.write("tools.py", "# Be thorough.")
    project.run("--eval-force-resume", "--eval-name=forced")
    project.take_calls()
    code, text = project.run("--eval-baseline=forced")
    assert (code, "cannot be a baseline" in text, project.take_calls()) == (4, True, [])
    for number in (1, 2):
        run_shard(project, number)
    code, text = merge(project, "--baseline=forced")
    assert (code, "cannot be a baseline" in text) == (4, True)


@pytest.mark.parametrize("where", [".env", "../.env"])
def test_a_dotenv_file_counts_if_it_is_new_or_outside_the_root(project, run, where):
    project.evals(f"    if Path({where!r}).exists(): open({where!r}).close()" + EVALS)
    run()
    project.write(where, "MODEL=small")
    assert f"changed since: {where}." in run(resume=True)
    run()
    project.write(where, "MODEL=large")
    assert f"changed since: {where}." in run(resume=True)


def test_what_is_no_assignment_in_a_dotenv_file_counts_but_for_comments():
    assert dotenv_hash("model: small") != dotenv_hash("model: large")
    assert dotenv_hash("A=1") == dotenv_hash("# Why.\nA=1\n")


@pytest.mark.parametrize("keyword", ["resume", "shard"])
def test_a_users_own_keyword_is_code(keyword):
    one, other = (without_resume_keywords(f"f({keyword}={value!r})") for value in "ab")
    assert one != other


DATABASE = """
    import sqlite3
    connect = %s(lambda: sqlite3.connect("app.db", isolation_level=None))
    def target(n):
        connect().execute("select * from sqlite_master")
        if Path("writes").exists():
            connect().execute(f"create table t{time.time_ns()} (x)")
        return echo(n) // n
    class A(Base):
        class Meta: target = target
"""


@pytest.mark.parametrize(("keep", "flags"), [("", "-n0"), ("", "-n2"), ("cache", "-n0")])
def test_a_tracked_database_counts_unless_the_run_changed_it(sandbox, keep, flags):
    sandbox.evals("    from functools import cache" + DATABASE % keep)
    sandbox.write("app.db", "")
    commit_all(sandbox)
    sandbox.run(flags, "--eval-name=reader")
    sandbox.write("writes", "")
    sandbox.run(flags)
    sandbox.take_calls()
    sandbox.run("--eval-resume")
    assert sandbox.take_calls() == ["0"]
    assert "changed since: app.db." in sandbox.run("--eval-resume-from=reader").text


def test_a_scripts_log_and_reports_do_not_count(sandbox):
    script = """
        import logging
        logging.basicConfig(filename="app.log")
        logging.warning(os.getpid())
        class A(Base):
            class Meta: target = lambda n: echo(n) // n
        report = A.evaluate(resume=len(sys.argv) > 1)
        Path("one.txt").write_text(report.run.uuid)
        with open("two.txt", "w") as file:
            file.write(report.run.uuid)
    """
    sandbox.evals(script, "script.py")
    sandbox.python("script.py")
    sandbox.python("script.py")
    sandbox.take_calls()
    sandbox.python("script.py", "resume")
    assert sandbox.take_calls() == ["0"]
