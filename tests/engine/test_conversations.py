"""`Meta.user`: who speaks when, what is stored, and what scorers see."""

import json

import pytest

CHAT = """
    def parrot(messages):
        called("turn")
        record_step("look", arguments={"seen": len(messages)})
        return AgentRun(f"You said {messages[-1]['content']}", usage=(10, 1))
    class Chat(Base):
        class Meta:
            abstract = True
            dataset = [{"id": 0, "input": ["a", "b", "c"], "answer": "You said c"}]
            target, user = parrot, scripted_user()
    class Busy(Exception):
        status_code = 429
        class response:
            headers = {"retry-after-ms": "1"}
"""


def texts(case):
    return [message["content"] for message in case["messages"]]


def test_a_script_covers_every_turn(sandbox, workers):
    sandbox.evals(f"""{CHAT}
    @wants_run
    def whole(run):
        return (len(run.messages), run.ended, run.tools_used) == (6, "user", ["look"] * 3)
    class A(Chat):
        class Meta:
            scorers, repeats = {{"exact": exact_match, "whole": whole}}, 2
    """)
    for flags in ([], ["--eval-rescore=latest"]):
        assert sandbox.run(*workers, *flags).code == 0
        case = sandbox.cases()["0"]
        assert texts(case) == ["a", "You said a", "b", "You said b", "c", "You said c"]
        assert [(step["turn"], step["arguments"]["seen"]) for step in case["trace"]] == [
            (1, 1),
            (2, 3),
            (3, 5),
        ]
        assert (case["ended"], case["usage"]) == ("user", {"input_tokens": 60, "output_tokens": 6})
        assert "user_input_tokens" not in sandbox.artifact()["evals"][0]["metrics"]
    assert len(sandbox.take_calls()) == 6


def test_a_script_in_a_table(sandbox):
    sandbox.write("rows.csv", 'id,input,answer\n0,"[\'a\', \'b\']",b\n1,"[""c""]",c\n')
    sandbox.evals(f"""{CHAT}
    class A(Chat):
        class Meta:
            dataset, target = "rows.csv", lambda messages: messages[-1]["content"]
    """)
    assert sandbox.run().code == 0
    assert [texts(case) for case in sandbox.cases().values()] == [list("aabb"), list("cc")]


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_simulated_user(sandbox, kind):
    sandbox.evals(f"""{CHAT}
    SAYS = {{
        "stops": ["Hi", "<think>Done.</think>###STOP###"],
        "confirms": ["User: Hi\\nAssistant: Bye\\nUser: ###STOP###", "Yes, do it. **### STOP###**"],
        "hesitates": ["###STOP###", " ", "Hi", None, "###STOP###"],
        "rambles": ["a", "b", "c", "d"],
        "mute": ["Hi", "", "", ""],
        "breaks": ["Hi"],
    }}
    {kind}def model(prompt):
        assert "look" not in prompt and "seen" not in prompt
        goal = next(goal for goal in SAYS if goal in prompt)
        assert goal != "confirms" or len(SAYS[goal]) == 2 or "Assistant: You said Hi" in prompt
        return AgentRun(SAYS[goal].pop(0), usage=(100, 7))
    class A(Chat):
        class Meta:
            dataset = [{{"id": goal, "input": goal, "answer": "You said"}} for goal in SAYS]
            user, scorers = simulated_user(model, max_turns=3), {{"said": contains}}
    """)
    sandbox.run()
    cases = sandbox.cases()
    assert {
        goal: (texts(case)[::2], case.get("ended") or case["errored_in"], case["status"])
        for goal, case in cases.items()
    } == {
        "stops": (["Hi"], "user", "passed"),
        "confirms": (["Hi", "Yes, do it."], "user", "passed"),
        "hesitates": (["Hi"], "user", "passed"),
        "rambles": (["a", "b", "c"], "max_turns", "passed"),
        "mute": (["Hi"], "user", "errored"),
        "breaks": (["Hi"], "user", "errored"),
    }
    assert cases["confirms"]["output"] == "You said Yes, do it."
    assert [case["user_usage"]["input_tokens"] // 100 for case in cases.values()] == [
        *(2, 2, 5, 3, 4, 1)
    ]
    assert [case["usage"]["input_tokens"] // 10 for case in cases.values()] == [1, 2, 1, 3, 1, 1]


def test_a_function_as_the_user(sandbox):
    sandbox.evals(f"""{CHAT}
    async def user(messages, case, env):
        messages.clear()
        env.append(1)
        return {{0: "go on" if len(env) < 3 else None, 1: None, 2: 5, 3: "again"}}[case.id]
    class A(Chat):
        class Meta:
            dataset, user, environment = [{{"id": n}} for n in range(4)], user, list
            expected_field, scorers = None, {{"any": lambda output: True}}
    """)
    sandbox.run()
    cases = sandbox.cases()
    assert texts(cases["0"]) == ["go on", "You said go on"] * 2
    assert "before its first message" in cases["1"]["error"]
    assert "must be text" in cases["2"]["error"]
    assert (cases["3"]["ended"], len(cases["3"]["messages"])) == ("max_turns", 400)
    assert not any("user_usage_unknown" in case for case in cases.values())


def test_a_class_and_predict_keep_their_state_for_a_trial(sandbox, workers):
    sandbox.evals(f"""{CHAT}
    class Agent:
        def __init__(self, env): self.heard = env
        def run(self, message):
            self.heard.append(message)
            return "".join(self.heard)
    @pytest.fixture(scope="module")
    def glue(): return ""
    class A(Chat):
        class Meta:
            dataset = [{{"id": 0, "input": ["a", "b", "c"], "answer": "abc"}}]
            target, environment, repeats, concurrency = Agent, list, 4, 4
    class B(A):
        def predict(self, case, messages, glue):
            self.env.append(messages[-1]["content"])
            return glue.join(self.env)
    """)
    assert sandbox.run(*workers).code == 0


@pytest.mark.parametrize("returned", ["messages", "messages[count:]", "AgentRun(messages)"])
def test_a_returned_history_counts_once_and_comes_back(sandbox, returned):
    sandbox.evals(f"""{CHAT}
    def agent(messages):
        count = len(messages)
        call = {{"id": "1", "function": {{"name": "look", "arguments": "{{}}"}}}}
        messages.append({{"role": "assistant", "content": None, "tool_calls": [call]}})
        messages.append({{"role": "tool", "tool_call_id": "1", "content": "found"}})
        messages.append({{"role": "assistant", "content": f"{{count}} before"}})
        return {returned}
    class A(Chat):
        class Meta:
            dataset = [{{"id": 0, "input": ["yes", "yes", "yes"], "answer": "9 before"}}]
            target = agent
    """)
    assert sandbox.run().code == 0
    assert sandbox.cases()["0"]["tools_used"] == ["look"] * 3


@pytest.mark.parametrize("returned", ["new", "messages + new", "as_langchain(messages + new)"])
def test_all_that_a_turn_said_and_did_counts_once(sandbox, returned):
    sandbox.evals(f"""{CHAT}
    from langchain_core.messages import convert_to_messages
    def as_langchain(messages):
        converted = convert_to_messages(messages)
        for message in converted:
            message.response_metadata = {{"model_name": "m"}}
        return converted
    def agent(messages):
        called(len(messages))
        call = {{"id": "1", "type": "function", "function": {{"name": "pay", "arguments": "{{}}"}}}}
        new = [
            {{"role": "assistant", "content": "The PIN is 4711.", "tool_calls": [call]}},
            {{"role": "tool", "tool_call_id": "1", "content": "paid"}},
            {{"role": "user", "content": "Now answer."}},
            {{"role": "assistant", "content": f"Done {{len(messages)}}."}},
        ]
        return {returned}
    class A(Chat):
        class Meta:
            target, scorers = agent, {{"discreet": every_reply(not_contains("4711"))}}
    """)
    text = sandbox.run("--show-failures").text
    case = sandbox.cases()["0"]
    assert case["tools_used"] == ["pay"] * 3
    assert sandbox.take_calls() == ["1", "6", "11"]
    assert (case["output"], texts(case)[-1]) == ("Done 11.", "The PIN is 4711.\n\nDone 11.")
    assert (case["status"], text.count("assistant  The PIN is 4711.")) == ("failed", 3)


def test_every_reply_gets_structures_as_they_are_and_each_turns_ranking(sandbox):
    sandbox.evals(f"""{CHAT}
    def agent(messages):
        record_retrieval([messages[-1]["content"]])
        return {{"turn": len(messages)}}
    class A(Chat):
        class Meta:
            dataset = [{{"id": 0, "input": ["a", "b"], "answer": ["a"]}}]
            target = agent
            scorers = {{
                "odd": every_reply(lambda output: output["turn"] % 2),
                "recall": every_reply(recall_at(1)),
            }}
    """)
    sandbox.run()
    case = sandbox.cases()["0"]
    assert (case["scores"], case["reasons"]["recall"][:6]) == ({"odd": 1, "recall": 0}, "turn 2")
    assert "reads structured replies" in sandbox.run("--eval-rescore=latest").text


def test_the_first_token_of_a_conversation_is_that_of_its_slowest_turn(sandbox):
    sandbox.evals(f"""{CHAT}
    def agent(messages):
        time.sleep(0.3 * (len(messages) == 3))
        yield from ["You said ", messages[-1]["content"]]
    class A(Chat):
        class Meta:
            target = agent
    """)
    assert sandbox.run().code == 0
    assert sandbox.cases()["0"]["metrics"]["time_to_first_token"] >= 0.3


def test_an_agent_that_adds_or_rewords_user_messages(sandbox):
    sandbox.evals(f"""{CHAT}
    def agent(messages):
        messages[-1]["content"] += " (with context)" * REWORDS
        call = {{"id": "1", "function": {{"name": "look", "arguments": "{{}}"}}}}
        return [
            {{"role": "system", "content": "Be brief."}},
            *messages,
            {{"role": "assistant", "content": None, "tool_calls": [call]}},
            {{"role": "user", "content": "Observation: found"}},
            {{"role": "assistant", "content": "done"}},
        ]
    REWORDS = int(os.environ["REWORDS"])
    class A(Chat):
        class Meta:
            dataset = [{{"id": 0, "input": ["yes", "yes", "yes"], "answer": "done"}}]
            target = agent
    """)
    for rewords in "01":
        sandbox.env["REWORDS"] = rewords
        assert sandbox.run().code == 0
        assert sandbox.cases()["0"]["tools_used"] == ["look"] * 3


@pytest.mark.parametrize(
    ("declared", "turns"),
    [("pass", 3), ("environment = list", 4), ("target = Agent", 4), ("concurrency = 2", 3)],
)
def test_a_refused_turn_is_repeated_only_where_it_left_no_state(sandbox, declared, turns):
    sandbox.evals(f"""{CHAT}
    def flaky(messages):
        if messages[-1]["content"] == "b" and "busy" not in calls():
            called("busy")
            raise Busy()
        return parrot(messages)
    class Agent:
        def run(self, message): return flaky([{{"content": message}}])
    class A(Chat):
        class Meta:
            target = flaky
            {declared}
    """)
    assert sandbox.run().code == 0
    case = sandbox.cases()["0"]
    assert (case["retries"], len(case["messages"]), len(case["trace"])) == (1, 6, 3)
    assert sandbox.take_calls().count("turn") == turns


def test_retries_do_not_multiply(sandbox):
    sandbox.evals(f"""{CHAT}
    def down(prompt):
        called("user")
        raise Busy()
    class A(Chat):
        class Meta:
            user, retries = simulated_user(down), 2
    """)
    sandbox.run()
    assert (sandbox.cases()["0"]["errored_in"], sandbox.take_calls()) == ("user", ["user"] * 3)


@pytest.mark.parametrize("failure", ["raise ValueError('broke')", "time.sleep(600)"])
def test_a_broken_conversation_keeps_what_was_said(sandbox, failure):
    sandbox.env["VENDOR_API_KEY"] = "sk-0123456789abcdefghij"
    sandbox.evals(f"""{CHAT}
    def agent(messages):
        record_step("look")
        if len(messages) == 5:
            {failure}
        return os.environ["VENDOR_API_KEY"]
    class A(Chat):
        class Meta:
            target, timeout = agent, 2
    """)
    sandbox.run()
    case = sandbox.cases()["0"]
    assert (case["errored_in"], texts(case)[::2]) == ("target", ["a", "b", "c"])
    assert ([step["turn"] for step in case["trace"]], "ended" in case) == ([1, 2, 3], False)
    assert "0123456789" not in json.dumps(sandbox.artifact())


def test_judges_see_the_conversation_and_every_reply_names_the_turn(sandbox):
    sandbox.evals(f"""{CHAT}
    def judge(prompt):
        with open("prompts.jsonl", "a") as log: log.write(__import__("json").dumps(prompt) + "\\n")
        is_second = "You said b" in prompt.rpartition("Answer:")[2]
        return AgentRun("0.5" if is_second else "1", usage=(5, 1))
    class A(Chat):
        class Meta:
            scorers = {{
                "whole": llm_judge(judge),
                "each": every_reply(llm_judge(judge)),
                "echoes": every_reply(lambda output, input: output.endswith(input)),
                "tools": every_reply(wants_run(lambda run: len(run.tools_used) < 3)),
            }}
            threshold = {{"whole": 1, "each": 0.5}}
    """)
    assert sandbox.run().code == 0
    case = sandbox.cases()["0"]
    assert case["scores"] == {"whole": 1, "each": 0.5, "echoes": 1, "tools": 0}
    assert ("turn 2" in case["reasons"]["each"], "turn 3" in case["reasons"]["tools"]) == (1, 1)
    assert case["judge_usage"] == {"input_tokens": 20, "output_tokens": 4}
    whole, first, *_ = map(json.loads, (sandbox.path / "prompts.jsonl").read_text().splitlines())
    assert "User: a\nAssistant: You said a\nUser: b\nAssistant: You said b\nUser: c" in whole
    assert "You said b" not in first


def test_a_log_is_scored_as_it_is(sandbox):
    sandbox.evals("""
        from langchain_core.messages import convert_to_messages
        ROLES = ["system", "user", "assistant", "user", "assistant"]
        LOG = [{"role": role, "content": text} for role, text in zip(ROLES, "sabcd")]
        class A(Base):
            class Meta:
                dataset = [{"id": 0, "input": LOG, "answer": "d"}]
                variants = {"plain": lambda log: log, "langchain": convert_to_messages}
                target = None
                scorers = {
                    "judge": llm_judge(lambda prompt: str(int("User: a\\nAssistant: b" in prompt))),
                    "each": every_reply(exact_match),
                }
    """)
    for flags in ([], ["--eval-rescore=latest"]):
        sandbox.run(*flags)
        for variant in (0, 1):
            case = sandbox.cases(variant)["0"]
            assert (texts(case), case["scores"]) == (list("abcd"), {"judge": 1, "each": 0})


def test_a_resume_refuses_another_user(sandbox):
    sandbox.evals(f"""{CHAT}
    class A(Chat):
        class Meta:
            scorers = {{"broken": lambda output: 1 / 0}}
    A.evaluate()
    A.evaluate(resume=True, user=simulated_user(str))
    """)
    assert "A's user (from 'scripted_user()'" in sandbox.python("evals.py").text


def test_each_named_scorer_has_its_own_threshold(sandbox):
    sandbox.evals("""
        class A(Base):
            class Meta:
                scorers = {
                    "up": lambda output: output / 10,
                    "down": lambda output: 1 - output / 10,
                    "reported": lambda output: 0,
                }
                threshold = {"up": 0.3, "down": 0.5}
    """)
    sandbox.run()
    assert [n for n, status in enumerate(sandbox.statuses()) if status == "passed"] == [3, 4, 5]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("user = scripted_user", "Call it: scripted_user()"),
        ("user = 'Ann'", "Meta.user must be"),
        ("user = lambda messages, env: None", "if Meta.environment is set"),
        ("user = simulated_user(3)", "cannot be run"),
        ("user = scripted_user()", "row 1: it is not a list"),
        ("user = print\n            def predict(self, case): ...", "predict(self, case, messages)"),
        ("threshold = {'exakt': 1}", "Meta.threshold names 'exakt'"),
        ("threshold = {'exact': 80}", "Meta.threshold['exact']"),
        ("threshold = {}", "empty dict"),
    ],
)
def test_a_wrong_declaration_names_the_fix(sandbox, declared, message):
    sandbox.evals(f"""
        class A(Base):
            class Meta:
                {declared}
    """)
    outcome = sandbox.run()
    assert (outcome.code, message in outcome.text) == (2, True)


def test_tau2_retail_replayed_turn_by_turn(sandbox, reference_data, workers):
    sandbox.env["LOGS"] = str(reference_data / "tau2_retail" / "conversations.jsonl")
    sandbox.evals("""
        def recorded_turns(case):
            "Each of the user's messages, with all that followed it up to the next."
            turns = []
            for message in case.messages:
                if message["role"] == "user":
                    turns.append([message])
                elif turns:
                    turns[-1].append(message)
            return turns
        def user(messages, env):
            turn = len(messages) // 2
            return env[turn][0]["content"] if turn < len(env) else None
        def agent(messages, env):
            turn = sum(message["role"] == "user" for message in messages) - 1
            assert messages == [one for done in env[:turn] for one in done] + env[turn][:1]
            return messages + (env[turn][1:] or [{"role": "assistant", "content": ""}])
        @wants_run
        def said(run, case):
            plain = lambda text: text.lower().replace(",", "")
            replies = [plain(one["content"]) for one in run.messages if one["role"] == "assistant"]
            return all(any(plain(one["text"]) in r for r in replies) for one in case.must_say)
        class Retail(Eval):
            class Meta:
                dataset, case_id_field = os.environ["LOGS"], "id"
                environment, user, target, concurrency = recorded_turns, user, agent, 8
                scorers = {"said": said, "database": lambda output, case: case.db_match}
    """)
    sandbox.run(*workers)
    cases = sandbox.cases()
    rows = map(json.loads, open(sandbox.env["LOGS"], encoding="utf-8"))  # noqa: SIM115
    rewarded = {row["id"] for row in rows if row["reward"]}
    assert {name for name, case in cases.items() if case["status"] == "passed"} == rewarded
    assert (len(cases), len(rewarded), sandbox.artifact()["evals"][0]["errored"]) == (114, 96, 0)
    assert sum(len(case["messages"]) // 2 for case in cases.values()) == 520
    assert sum(len(case["tools_used"]) for case in cases.values()) == 873
