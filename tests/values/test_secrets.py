"""Which text is masked, and that a secret reaches nothing that a run writes."""

import signal
import time

import pytest

from pytest_evals.values.secrets import Secrets
from pytest_evals.values.snapshot import Snapshot

KEY = "Zx81dummyQ7w0123456789abcdEF"
HOOK = "https://hooks.slack.com/services/T000DUMMY/B000DUMMY/dummy0123456789abcdefXY"
VARIABLES = {
    "DATABASE_URL": "postgresql://app:dummy-pw-1@db.example.com/app",
    "PG_DSN": "host=db.example.com user=app password=dummy-pw-2",
    "DB_PASSWORD": "dummypw34567",
    "SLACK_WEBHOOK_URL": HOOK,
}
HIDDEN = ["dummy-pw-1", "dummy-pw-2", "dummypw34567", HOOK[-24:], KEY]


def stored(value):
    return Snapshot(Secrets()).value(value)


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *(
            (name, True)
            for name in ("OPENAI_API_KEY", "hf_token", "APIKEY", "DB_PASS", "PGPASSWORD")
        ),
        *((name, False) for name in ("GIT_AUTHOR_EMAIL", "SSH_AUTH_SOCK", "TOKENIZER", "OLDPWD")),
    ],
)
def test_which_names_are_secret(monkeypatch, name, is_secret):
    value = 'dummy-"0123456789"-abcdef'
    monkeypatch.setenv(name, value)
    expected = f"<[masked {name}]>" if is_secret else f"<{value}>"
    assert stored({"text": f"<{value}>"}) == {"text": expected}


@pytest.mark.parametrize(
    "text",
    [
        "GET https://api.example.com/v1/models?alt=sse&key={} failed",
        "Illegal header value b'Bearer {}'",
        "Incorrect API key provided: sk-proj-{}.",
        "{{'Authorization': 'Basic {}'}}",
        "x-api-key: {}",
        "POST hooks.slack.com/services/T0/B0/{}",
        "It starts hf_{}",
        'Client(api_key="{}")',
        "redis://:{}@cache.example.com:6379",
        "postgresql://app:Ab3/x+{}@db:5432/app",
        "postgresql://app:p@{}@db/app",
        "jdbc:postgresql://h/db?user=a&password={}",
        "api_key = '{}'",
        "Authorization: {}",
        "Server=db;Uid=app;Pwd={};",
        "https://{}@example.com/team/repo.git",
    ],
)
def test_a_credential_that_was_never_exported(text):
    masked = stored(text.format(KEY))
    assert KEY[:8] not in masked
    assert "[masked]" in masked
    assert stored(masked) == masked


@pytest.mark.parametrize("name", ["DB_PASSWORD_PROD", "PASSWORD2", "API_KEY_STAGING"])
def test_a_short_secret_whose_name_goes_on(monkeypatch, name):
    monkeypatch.setenv(name, "Pr0dPassw0rd")
    assert stored("denied for Pr0dPassw0rd") == f"denied for [masked {name}]"


def test_a_credential_that_only_its_field_gives_away():
    assert stored({"headers": {"x-api-key": KEY}}) == {"headers": {"x-api-key": "[masked]"}}


@pytest.mark.parametrize(
    "text",
    [
        "Sign in at https://login.example.com and try again.",
        "Send the header Authorization: Bearer YOUR_API_KEY",
        "The bearer instrument is payable on demand.",
        "Use postgresql://user:password@localhost/db as the URL.",
        "https://example.com/search?key=price&token=next",
        "A risk-adjusted-return-analysis, or task-specific-instructions",
        "client = OpenAI(api_key=os.environ['OPENAI_API_KEY'])",
        "password = hashlib.sha256(pw).hexdigest(); secret = key_base64url",
        "connect(password=base64.b64decode(data), accessToken: getAccessTokenSilently())",
        "The bearer responsibilities are few.",
        "http://localhost:3000?email=bob@example.com and http://[::1]:80/@bob",
        "Prior authorization: PA20240101 for ASIA-PACIFIC-2024Q1",
        "We run postgres in production, sorted by created_at.",
    ],
)
def test_an_ordinary_answer_is_left_alone(monkeypatch, text):
    monkeypatch.setenv("AUTH_URL", "https://login.example.com")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("SORT_KEY", "created_at")
    assert stored(text) == text


def everything_written(sandbox, text):
    files = [path for path in sandbox.path.rglob("*") if path.is_file()]
    written = [path for path in files if path.suffix not in (".py", ".pyc") and path.name != "key"]
    return text + "".join(path.read_text(errors="replace") for path in written)


def test_passwords_and_unexported_keys_reach_no_output(sandbox, workers):
    sandbox.env.update(VARIABLES)
    sandbox.write("key", KEY)
    sandbox.evals(f"""
        import logging
        from urllib.parse import urlsplit
        KEY = Path("key").read_text()
        LEAKS = [os.environ[name] for name in {list(VARIABLES)}]
        LEAKS += [urlsplit(LEAKS[0]).password, f"/v1?key={{KEY}}", f"Bearer {{KEY}}", f"sk-{{KEY}}"]
        def target(n):
            leak = LEAKS[n // 3]
            record_step("call", arguments={{"with": leak}})
            logging.warning("using %s", leak)
            if n % 3 == 0:
                raise ConnectionError(f"could not connect: {{leak}}")
            return f"I used {{leak}} for that"
        class A(Base):
            class Meta:
                dataset, target = numbers(3 * len(LEAKS)), target
    """)
    outputs = ["--junitxml=junit.xml", "-o", "junit_logging=all", "--log-file=run.log"]
    outputs += ["--eval-html=r.html", "--eval-markdown=r.md", "--eval-csv=r.csv"]
    text = sandbox.run("-rA", "--showlocals", "--show-failures", *outputs, *workers).text
    assert sandbox.python("-m", "pytest_evals", "baseline", "-o", "base.json").code == 0
    everything = everything_written(sandbox, text)
    assert [secret for secret in HIDDEN if secret in everything] == []
    assert "postgresql://app:[masked DATABASE_URL]@db.example.com/app" in text


@pytest.mark.parametrize("selection", ["", "test_it"])
def test_a_key_that_pytest_shortens(sandbox, selection):
    sandbox.env.update(VENDOR_API_KEY=KEY + KEY[::-1], COLUMNS="80")
    test = "import os\ndef test_it(): raise ValueError(os.environ['VENDOR_API_KEY'])"
    sandbox.write("test_it.py", test)
    sandbox.evals("""
        class A(Base):
            def predict(self, case):
                key = os.environ["VENDOR_API_KEY"]
                assert key == "another"
    """)
    text = sandbox.run("--junitxml=junit.xml", "-k", selection).text
    everything = everything_written(sandbox, text)
    assert (KEY[:10] in everything, KEY[9::-1] in everything) == (False, False)
    assert "[masked VENDOR_API_KEY]..." in text


def test_ctrl_c_with_a_full_trace(sandbox):
    sandbox.env["VENDOR_API_KEY"] = KEY * 12
    sandbox.evals("""
        def call(key):
            called("waiting")
            time.sleep(60)
        class A(Base):
            class Meta:
                target = lambda n: call(os.environ["VENDOR_API_KEY"])
    """)
    process = sandbox.start("-m", "pytest", "--evals", "--full-trace")
    while not sandbox.take_calls():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    code, text = sandbox.wait(process)
    assert (code, "in call" in text, KEY in everything_written(sandbox, text)) == (2, True, False)


def test_an_answer_that_quotes_a_login_address_can_be_rescored(sandbox):
    sandbox.env["AUTH_URL"] = "https://login.example.com"
    sandbox.evals("""
        class A(Base):
            class Meta:
                target = lambda n: f"Sign in at {os.environ['AUTH_URL']}"
                scorers = {"link": contains_all("login.example.com")}
    """)
    assert (sandbox.run().code, sandbox.run("--eval-rescore=latest").code) == (0, 0)


def test_secrets_appear_nowhere(sandbox, workers):
    secret, late = "sk-dummy-0123456789abcdef", "late\\dummy/0123456789abcdef"
    sandbox.env["VENDOR_API_KEY"] = secret
    sandbox.evals("""
        KEY = os.environ["VENDOR_API_KEY"]
        @pytest.fixture
        def client(request, monkeypatch):
            monkeypatch.setenv("LATE_TOKEN", "late\\\\" + KEY[3:].replace("-", "/"))
            if "[0]" in request.node.name:
                raise RuntimeError(KEY)
            if "[3]" in request.node.name:
                pytest.skip(KEY)
            yield
            if "[4]" in request.node.name:
                raise RuntimeError(KEY)
        class A(Base):
            class Meta:
                dataset = [*numbers(5), dict(id=KEY, input=KEY, answer=KEY)]
                scorers = {"s": lambda o, e: Score(0, KEY)}
                group_by = "input"
            def predict(self, case, client):
                print(KEY)
                __import__("warnings").warn(KEY)
                record_step("call", arguments={KEY: KEY})
                if case.id == 1:
                    raise ValueError({"header": os.environ["LATE_TOKEN"]})
                if case.id == 2:
                    pytest.skip(KEY)
                return [KEY, os.environ["LATE_TOKEN"]]
    """)
    outputs = ["--junitxml=junit.xml", "-o", "junit_logging=all", "--eval-json=run.json"]
    outputs += ["--eval-html=r.html", "--eval-markdown=r.md", "--eval-csv=r.csv"]
    text = sandbox.run(
        "-rA", "-v", "--show-failures", f"--eval-notes={secret}", *outputs, *workers
    ).text
    files = [path for path in sandbox.path.rglob("*") if path.is_file()]
    everything = text + "".join(path.read_text(errors="replace") for path in files)
    assert "[masked VENDOR_API_KEY]" in text
    assert len(sandbox.cases()) == 6
    assert secret not in everything
    assert late[5:] not in everything


def test_labels_that_are_masked_alike_do_not_count_as_agreeing(sandbox):
    sandbox.evals("""
        def label(n): return f"Bearer token0123456{n}"
        class A(Base):
            class Meta:
                dataset = [dict(id=n, input=n + 1, answer=label(n)) for n in range(4)]
                target, scorers, metrics = label, dict(same=lambda o, e: o == e), ["accuracy"]
                gates = [MetricThreshold("accuracy", minimum=0.9)]
    """)
    assert sandbox.run().code == 1
    assert sandbox.artifact()["evals"][0]["metrics"]["accuracy"] is None
