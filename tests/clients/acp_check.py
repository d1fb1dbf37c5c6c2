"""Checks the fake engine against zcode-acp, a client verified on real engines.

Usage, with zcode-acp==0.9.1 installed: python acp_check.py PATH_TO_FAKE_BINARY
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

Frame = dict[str, Any]

TIME_LIMIT_SECONDS = 60
SCENARIO = {
    "api_key": "fake-key",
    "turns": [
        {
            "steps": [
                {"think": "One file will do."},
                {"write": {"path": "hello.txt", "content": "hello\n"}},
                {"say": "Wrote it with {model}."},
            ]
        }
    ],
}
PROVIDER = {
    "providerId": "zai-api",
    "templateId": "zai-api",
    "config": {
        "group": "standard-personal",
        "access": {"type": "api-key", "apiKey": "fake-key"},
    },
}
PROVIDER_FILE = {
    "schemaVersion": 1,
    "config": {
        "providerConfigRules": {"providerRules": [PROVIDER]},
        "modelConfigRules": {"providerModelRules": [], "manualProviderModelRules": []},
    },
}
# The desktop app's own event stream. The fake lacks it; zcode-acp does without.
DESKTOP_METHODS = {"v4/connection/flow", "v4/conversation/subscribe"}


def environment(home: Path, fake: Path, profile: str) -> dict[str, str]:
    """Prepares a home in which zcode-acp starts the fake as its engine."""
    # zcode-acp runs `node $ZCODE_CJS app-server --stdio`.
    files = {
        "bin/node": '#!/bin/sh\nexec "$@"\n',
        "scenario.json": json.dumps(SCENARIO),
        ".zcode/v2/provider_config.json": json.dumps(PROVIDER_FILE),
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "bin/node").chmod(0o755)
    return {
        "HOME": str(home),
        "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "ZCODE_CJS": str(fake),
        "ZCODE_ACP_MODEL": "zai-api/GLM-5.3",
        "FAKE_ZCODE_SCENARIO": str(home / "scenario.json"),
        "FAKE_ZCODE_PROFILE": profile,
        "FAKE_ZCODE_LOG": str(home / "engine.jsonl"),
    }


class Client:
    """An ACP client that allows whatever it is asked."""

    def __init__(self, agent: subprocess.Popen[str]) -> None:
        assert agent.stdin and agent.stdout
        self.stdin, self.stdout = agent.stdin, agent.stdout
        self.updates: list[Frame] = []
        self.permission_requests: list[Frame] = []

    def send(self, frame: Frame) -> None:
        print(json.dumps({"jsonrpc": "2.0", **frame}), file=self.stdin, flush=True)

    def call(self, method: str, params: Frame) -> Frame:
        self.send({"id": method, "method": method, "params": params})
        for frame in map(json.loads, self.stdout):
            if frame.get("method") == "session/update":
                self.updates.append(frame["params"]["update"])
            elif frame.get("method") == "session/request_permission":
                self.permission_requests.append(frame["params"])
                outcome = {"outcome": "selected", "optionId": "allow_once"}
                self.send({"id": frame["id"], "result": {"outcome": outcome}})
            elif frame.get("id") == method:
                assert "result" in frame, frame
                return frame["result"]
        raise AssertionError(f"zcode-acp ended without answering {method}")

    def of_kind(self, *kinds: str) -> list[Frame]:
        return [update for update in self.updates if update["sessionUpdate"] in kinds]

    def text(self, kind: str) -> str:
        return "".join(update["content"]["text"] for update in self.of_kind(kind))


def refused_methods(log: Path) -> set[str]:
    """The methods of the requests that the fake answered with an error."""
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    sent = [entry["frame"] for entry in entries if entry["dir"] == "in"]
    answers = [entry["frame"] for entry in entries if entry["dir"] == "out"]
    methods = {frame.get("id"): frame["method"] for frame in sent if "method" in frame}
    return {methods.get(f["id"], f["id"]) for f in answers if "error" in f}


def converse(client: Client, workspace: Path) -> Frame:
    client.call("initialize", {"protocolVersion": 1})
    session = client.call("session/new", {"cwd": str(workspace), "mcpServers": []})
    prompt = [{"type": "text", "text": "Write a greeting."}]
    params = {"sessionId": session["sessionId"], "prompt": prompt}
    return client.call("session/prompt", params)


def check(home: Path, fake: Path, profile: str) -> None:
    workspace = home / "work"
    workspace.mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", "import zcode_acp; zcode_acp.main()"],
        env=environment(home, fake, profile),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as agent:
        watchdog = threading.Timer(TIME_LIMIT_SECONDS, agent.kill)
        watchdog.start()
        try:
            client = Client(agent)
            result = converse(client, workspace)
        finally:
            watchdog.cancel()
            agent.terminate()

    assert result["stopReason"] == "end_turn", result
    assert (workspace / "hello.txt").read_text() == "hello\n"
    assert client.text("agent_thought_chunk") == "One file will do.", client.updates
    assert client.text("agent_message_chunk") == "Wrote it with GLM-5.3."
    assert len(client.permission_requests) == 1, client.permission_requests
    calls = client.of_kind("tool_call", "tool_call_update")
    assert len({call["toolCallId"] for call in calls}) == 1, calls
    assert calls[-1]["status"] == "completed", calls
    assert result["usage"]["totalTokens"] == 2100, result
    refused = refused_methods(home / "engine.jsonl") - DESKTOP_METHODS
    assert not refused, f"the fake refused {refused}"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    fake = Path(sys.argv[1]).resolve(strict=True)
    for profile in ("4.0", "3.14"):
        with tempfile.TemporaryDirectory() as home:
            check(Path(home), fake, profile)
        print(f"ok: zcode-acp completed a turn with a tool call on profile {profile}")


if __name__ == "__main__":
    main()
