import http.server
import json
import shlex
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from ctkit.confinement import solver_environment
from ctkit.errors import CtkitError, UsageError
from ctkit.lab.feedback.prompt import lab_hint
from ctkit.lab.proposers import chat
from ctkit.lab.run import lab_run
from ctkit.lab.verify import lab_verify
from ctkit.lab.workspace.workspace import Workspace

pytestmark = pytest.mark.usefixtures("quick")
KEY = "made-up-key-0123456789"


def test_the_tuner_changes_one_setting_a_step_and_improves(lab):
    (row,) = lab_run(lab, iterations=6)
    records = Workspace(lab).records
    assert row["iterations"] == 6 and row["best"] > row["start"] + 0.02
    assert all(len(record.changed) == 1 and not record.edited for record in records[1:])
    assert len({json.dumps(record.settings) for record in records}) == 7
    assert all(
        1 <= r.settings["iterations"] <= 30 and 0.2 <= r.settings["step"] <= 1.8 for r in records
    )
    assert lab_run(lab, iterations=6) == [row]


def test_the_tuner_stops_when_all_is_tried(new_lab, started):
    source = (started / "solver.py").read_text()
    lab = new_lab(source.replace("(1, 30)", "(1, 3)").replace(", search=(0.2, 1.8)", ""))
    assert lab_run(lab, iterations=9)[0]["iterations"] == 2


def test_an_edit_that_was_never_run_is_not_overwritten(lab):
    (lab / "solver.py").write_text("# my work")
    with pytest.raises(CtkitError, match="never run"):
        lab_run(lab)
    assert (lab / "solver.py").read_text() == "# my work"


def agent(tmp_path, code):
    (tmp_path / "agent.py").write_text(
        f"import json, pathlib, sys\nprompt = sys.stdin.read()\n{code}"
    )
    return f"{shlex.quote(sys.executable)} -S agent.py"


def test_an_agent_edits_a_copy_and_is_told_what_went_wrong(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab_hint(lab, "Twice the step is stable.")
    code = """
assert "Twice the step is stable." in prompt and "filtered_residual" in prompt
assert "figure.png" in prompt and pathlib.Path("figure.png").exists()
path = pathlib.Path("solver.py")
if "repeat of iteration 0" in prompt:
    path.write_text(path.read_text().replace("self.step *", "1.9 * self.step *"))
pathlib.Path("proposal.json").write_text(json.dumps({"failure": "slow", "hypothesis": "faster"}))
"""
    lab_run(lab, iterations=1, agent=agent(tmp_path, code))
    record = Workspace(lab).records[1]
    assert (record.status, record.change, record.proposer["requests"]) == ("keep", "code", 2)
    assert "1.9 * self.step" in (lab / "solver.py").read_text()


def test_an_agent_sees_the_picture_of_a_change_that_was_discarded(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    draw = "ctkit.lab.feedback.figure.draw_for_an_agent"
    monkeypatch.setattr(draw, lambda path, results: path.write_text(results[0][2].parent.name))
    code = """
step, picture = 0.3, pathlib.Path("discarded.png")
if "`discarded.png` shows the result of iteration 1" in prompt:
    assert (picture.read_text(), pathlib.Path("figure.png").read_text()) == ("0001", "0000")
    step = 1.7
else:
    assert not picture.exists()
print(json.dumps({"failure": "slow", "hypothesis": "faster", "set": {"step": step}}))
"""
    lab_run(lab, iterations=2, agent=agent(tmp_path, code))
    found = [(record.status, record.settings["step"]) for record in Workspace(lab).records[1:]]
    assert found == [("discard", 0.3), ("keep", 1.7)]


def test_an_agent_gets_a_refused_edit_back_and_may_make_several_changes(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = """
path, draft = pathlib.Path("solver.py"), pathlib.Path("last-edit/solver.py")
answer = {"failure": "slow", "hypothesis": "faster", "set": {"iterations": 7}}
if '"several": true.' in prompt.splitlines()[-1]:
    path.write_text(draft.read_text())
    answer["several"] = True
else:
    path.write_text(path.read_text().replace("self.step *", "1.9 * self.step *"))
print(json.dumps(answer))
"""
    lab_run(lab, iterations=1, agent=agent(tmp_path, code))
    record = Workspace(lab).records[1]
    assert (record.change, record.proposer["requests"]) == ("code, iterations=7", 2)


def test_a_plateau_asks_for_more_then_hands_over_then_branches(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = """
told = "different kind of change" in prompt
step = 0.9 - 0.1 * prompt.count("Hypothesis:")
answer = {"failure": sys.argv[1], "hypothesis": str(told), "set": {"step": step}}
print("Thinking {aloud}.", json.dumps(answer))
"""
    command = agent(tmp_path, code)
    lab_run(lab, iterations=5, patience=2, agent=[f"{command} one", f"{command} two"])
    steps = [(r.failure, r.hypothesis, r.parent) for r in Workspace(lab).records[1:]]
    assert steps == [("one", "False", 0)] * 2 + [("two", "True", 0)] * 2 + [("one", "True", 1)]


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ("sleep 60", "killed after"),
        ("touch proposal.json; echo no key", "no key"),
        ("no-such-agent", "status 127"),
    ],
)
def test_a_failing_agent_is_recorded_and_the_second_takes_over(lab, command, fault):
    seconds = 0.1 if "sleep" in command else 60
    lab_run(lab, iterations=1, agent=command, second="tuner", timeout=seconds)
    workspace = Workspace(lab)
    assert fault in workspace.of_kind("no-proposal")[0].data["faults"][-1]
    assert workspace.records[1].proposer["kind"] == "tuner"


@pytest.fixture
def endpoint(monkeypatch):
    """A mock on loopback, which gives its `replies` in turn and the last one for ever."""
    monkeypatch.setattr(chat, "PAUSES", (0,) * len(chat.PAUSES))
    monkeypatch.setenv("LAB_PHRASE", KEY)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers["Authorization"], body))
            status, text, *headers = (
                server.replies.pop(0) if server.replies[1:] else server.replies[0]
            )
            if status is None:
                return time.sleep(text)
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, url = [], f"http://127.0.0.1:{server.server_port}/v1"
    server.options = {"llm": url, "model": "mock", "key_env": "LAB_PHRASE", "iterations": 1}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def replies(message, **choice):
    return 200, json.dumps({"choices": [{"message": {"content": None} | message, **choice}]})


def says(content):
    text = (
        content
        if isinstance(content, str)
        else json.dumps({"failure": "f", "hypothesis": "h"} | content)
    )
    usage = {"prompt_tokens": 100, "completion_tokens": 7}
    return 200, json.dumps({"choices": [{"message": {"content": text}}], "usage": usage})


def holds_key(lab):
    return any(KEY.encode() in path.read_bytes() for path in lab.rglob("*") if path.is_file())


def test_a_model_is_retried_its_tokens_counted_and_its_key_kept(lab, endpoint, caplog):
    assert "LAB_PHRASE" not in solver_environment()
    change = {"old": "image = A.fbp(", "new": "image = 1 * A.fbp("}
    edit = {"edits": [change], "hypothesis": f"echo {KEY}"}
    endpoint.replies = [
        (429, f"slow down, {KEY}"),
        (None, 0),
        (400, "no response_format here"),
        says("I would rather not."),
        says({"edits": [{"old": "image", "new": "x"}]}),
        says(edit),
        says('Sure:\n```json\n{"failure": "f", "hypothesis": "h", "set": {"iterations": 9}}\n```'),
    ]
    (row,) = lab_run(lab, **endpoint.options | {"iterations": 2})
    _, edited, tuned = Workspace(lab).records
    assert (edited.status, edited.change, tuned.status) == ("discard", "code", "keep")
    assert (edited.proposer["tokens"], edited.proposer["retries"], row["tokens"]) == (321, 2, 428)
    assert {request[:2] for request in endpoint.requests} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }
    assert "must stand once" in endpoint.requests[5][2]["messages"][0]["content"]
    assert not holds_key(lab) and KEY not in caplog.text


def test_a_small_model_gets_a_short_prompt_about_settings(lab, endpoint):
    lab_hint(lab, "Mind the edges.")
    endpoint.replies = [says({"set": {"iterations": 9}}), says({"set": {"step": 1.5}})]
    lab_run(lab, **endpoint.options | {"iterations": 2}, small_model=True)
    assert [r.change for r in Workspace(lab).records[1:]] == ["iterations=9", "step=1.5"]
    body = endpoint.requests[-1][2]
    prompt = body["messages"][0]["content"]
    assert "iterations=9: headroom" in prompt and "Mind the edges." in prompt
    assert len(prompt) < 1500 and body["max_tokens"] and "edits" not in json.dumps(body)
    one = body["response_format"]["json_schema"]["schema"]["properties"]["set"]["anyOf"][0]
    assert one["required"] == ["iterations"] and one["properties"]["iterations"]["maximum"] == 30


def test_on_a_plateau_a_critic_without_the_history_gives_hints(lab, endpoint):
    def prompt(number):
        return endpoint.requests[number][2]["messages"][0]["content"]

    lab_hint(lab, "Mind the edges.")
    worse = [says({"set": {"step": step}}) for step in (0.9, 0.8, 0.7, 0.6, 0.5)]
    first, second = (says({"directions": [text, KEY]}) for text in ("Use TV.", "Weigh the rays."))
    endpoint.replies = [*worse[:2], first, *worse[2:4], second, worse[4]]
    lab_run(lab, **endpoint.options | {"iterations": 3}, patience=2)
    (row,) = lab_run(lab, **endpoint.options | {"iterations": 5}, patience=2)
    assert (len(endpoint.requests), row["tokens"], row["no_proposal"]) == (7, 7 * 107, 0)
    assert "class Toy" in prompt(5) and "Other values of step" in prompt(5)
    assert not any(text in prompt(5) for text in ("step=0.9", "Mind the edges.", "Use TV."))
    assert all(text in prompt(3) for text in ("step=0.9", "Mind the edges.", "Use TV."))
    assert "Weigh the rays." in prompt(6) and "Use TV." not in prompt(6)
    assert not holds_key(lab) and lab_verify(lab) == []


@pytest.mark.parametrize(("directions", "hints"), [(["Use TV."], 1), ([], 0), ([{"a": 1}], 0)])
def test_a_critics_edits_and_faults_do_no_harm(lab, tmp_path, monkeypatch, directions, hints):
    monkeypatch.chdir(tmp_path)
    code = f"""
step = 0.8 if "Plateau" in prompt else 0.9
answer = {{"failure": "f", "hypothesis": "h", "set": {{"step": step}}}}
if "fresh eyes" in prompt:
    pathlib.Path("solver.py").write_text("ruined")
    answer = {{"directions": {directions}}}
print(prompt, json.dumps(answer))
"""
    lab_run(lab, iterations=2, patience=1, agent=agent(tmp_path, code))
    workspace = Workspace(lab)
    assert [record.change for record in workspace.records[1:]] == ["step=0.9", "step=0.8"]
    assert [len(workspace.of_kind(kind)) for kind in ("hint", "no-proposal")] == [hints, 1 - hints]


def test_a_reasoning_model_is_asked_again_without_the_limits_that_it_refuses(lab, endpoint):
    refusal = 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    endpoint.replies = [refusal, says({"set": {"iterations": 9}})]
    lab_run(lab, **endpoint.options, small_model=True)
    assert endpoint.requests[1][2].keys() == {"model", "messages", "response_format"}


@pytest.mark.parametrize(
    ("reply", "fault", "requests"),
    [
        (replies({"refusal": "I cannot."}), "refused: I cannot", 1),
        (replies({}, finish_reason="content_filter"), "content filter", 1),
        (replies({"content": ""}, finish_reason="length"), "cut off", 1),
        ((200, '{"error": {"code": 402, "message": "no credit"}}'), "no credit", 1),
        ((200, '{"error": "overloaded"}'), "overloaded", 7),
        ((429, '{"error": {"code": "insufficient_quota"}}'), "insufficient_quota", 1),
    ],
)
def test_what_a_server_says_inside_a_success_is_heeded(lab, endpoint, reply, fault, requests):
    endpoint.replies = [reply]
    with pytest.raises(CtkitError, match=fault):
        lab_run(lab, **endpoint.options)
    assert len(endpoint.requests) == requests


def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_asks(lab, endpoint, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        chat, "time", SimpleNamespace(sleep=pauses.append, monotonic=time.monotonic)
    )
    endpoint.replies = [
        (429, '[{"error": {"details": [{"retryDelay": "37s"}]}}]'),
        (429, "", ("Retry-After", "2.5")),
        (429, "", ("Retry-After", "2"), ("retry-after-ms", "1500")),
        (429, "", ("Retry-After", "86400")),
        (429, "", ("Retry-After", "nan")),
        says({"set": {"iterations": 9}}),
    ]
    assert lab_run(lab, **endpoint.options)[0]["kept"] == 1
    assert pauses == [37, 2.5, 1.5, 300, 0]


@pytest.mark.parametrize("thoughts", [{"reasoning_content": "So"}, {"content": "<think>Is {a} so"}])
def test_a_model_that_thinks_is_asked_again_without_the_limit(lab, endpoint, thoughts):
    endpoint.replies = [replies(thoughts, finish_reason="length"), says({"set": {"iterations": 9}})]
    lab_run(lab, **endpoint.options, small_model=True, request={"reasoning_effort": "low"})
    first, second = (body for _, _, body in endpoint.requests)
    assert first["max_tokens"] == 200 and "max_tokens" not in second
    assert first["reasoning_effort"] == second["reasoning_effort"] == "low"


def test_a_prompt_that_the_server_cut_is_named(lab, endpoint, caplog):
    endpoint.replies = [says({"set": {"iterations": 9}})]  # which read 100 tokens
    lab_run(lab, **endpoint.options, small_model=False)
    assert "read only 100 tokens" in caplog.text


def test_an_edit_cannot_claim_a_parent_whose_code_it_never_saw(lab, endpoint, attempt):
    attempt(lab, "return image", "return image[:, ::-1]")
    edit = {"edits": [{"old": "self.step *", "new": "1.5 * self.step *"}]}
    endpoint.replies = [says(edit | {"from": 1}), says(edit)]
    lab_run(lab, **endpoint.options | {"iterations": 2})
    record = Workspace(lab).records[2]
    assert record.parent == 0 and 'leave "from" out' in record.proposer["faults"][0]


def test_answers_that_were_paid_for_outlast_an_interruption(lab, endpoint, monkeypatch):
    def interrupt(message):
        if "asking again" in message:
            raise KeyboardInterrupt

    monkeypatch.setattr(chat.log, "warning", interrupt)
    endpoint.replies = [says("I would rather not."), (503, "busy")]
    with pytest.raises(KeyboardInterrupt):
        lab_run(lab, **endpoint.options)
    assert Workspace(lab).of_kind("no-proposal")[0].data["proposer"]["tokens"] == 107


@pytest.mark.parametrize(
    ("reply", "fault", "requests"),
    [
        ((401, f"bad key {KEY}"), "HTTP 401: bad key [hidden]", 1),
        ((503, "busy"), "after 6 retries", 7),
        ((None, 3), "no reply within", None),
        ((200, "<html>"), "not JSON", 9),
        ((200, "[]"), "holds no message", 9),
        (says({"set": {"step": [1]}}), "must be a number", 9),
        ((400, "This exceeds the available context size."), "or --small-model", 1),
        (says({"from": 7}), "earlier iteration", 9),
        (says({"edits": [{"old": "return image", "new": "return ("}]}), "not Python", 9),
    ],
)
@pytest.mark.slow
def test_a_model_that_keeps_failing_is_recorded(lab, endpoint, reply, fault, requests):
    endpoint.replies = [reply]
    with pytest.raises(CtkitError, match="gave no proposal"):
        lab_run(lab, **endpoint.options, timeout=60 if requests else 0.1)
    workspace = Workspace(lab)
    assert fault in workspace.of_kind("no-proposal")[-1].data["faults"][-1]
    assert requests in (None, len(endpoint.requests)) and len(workspace.records) == 1
    assert not holds_key(lab) and lab_verify(lab) == []


@pytest.mark.parametrize(
    "options",
    [
        {"model": "m"},
        {"small_model": True},
        {"request": {"seed": 1}},
        {"llm": "http://127.0.0.1:1", "model": "m", "request": {"stream": True}},
        {"llm": "nowhere", "model": "m"},
        {"second": "llm"},
        {"agent": "'"},
    ],
)
def test_flags_that_do_not_fit_are_refused(lab, options):
    with pytest.raises(UsageError):
        lab_run(lab, **options)


def test_a_server_gets_no_key_that_was_not_named_for_it(lab, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    endpoint.replies = [(401, "who are you?")]
    with pytest.raises(CtkitError, match="--key-env"):
        lab_run(lab, **endpoint.options | {"key_env": None})
    assert {key for _, key, _ in endpoint.requests} == {None}


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("HTTPS://API.OpenAI.com:443", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com:8443/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://api.openai.com@example.org/v1", False),
        ("https://example.org/api.openai.com", False),
    ],
)
def test_only_openai_gets_its_key_unasked(url, is_sent, monkeypatch):
    """Nothing is sent: the proposer is only made."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert chat.Chat(url, "model", None, 1, False).key == (KEY if is_sent else "")
