"""The Claude Agent SDK for Python, with nothing changed but `cli_path`."""

import json
import os
from pathlib import Path

import pytest
from claude_agent_sdk import (
    AssistantMessage,
    ClaudeAgentOptions,
    ClaudeSDKClient,
    PermissionResultAllow,
    PermissionResultDeny,
    StreamEvent,
    create_sdk_mcp_server,
    query,
    tool,
)

pytestmark = pytest.mark.anyio

BUILT = Path(__file__).parents[2] / "target/debug/zcode-bridge"
BRIDGE = os.environ.get("BRIDGE_UNDER_TEST", BUILT)
RULES = {
    "recall": [{"say": "{history}"}],
    "think": [{"think": "Let me see."}, {"say": "One two three."}],
    "slow": [{"say": "One "}, "stall"],
    "huge": [{"huge_result": 3_000_000}, {"say": "Read it."}],
    "write": [
        {"write": {"path": "yes.txt", "content": "new\n"}},
        {"write": {"path": "no.txt", "content": "new\n"}},
        {"say": "{last_tool_result}"},
    ],
    "add": [
        {"mcp": {"server": "calc", "tool": "add", "input": {"a": 2, "b": 3}}},
        {"say": "{last_tool_result}"},
    ],
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def options(tmp_path):
    """Makes the options of a session in `tmp_path / "project"`."""
    (tmp_path / "project").mkdir()
    turns = [{"when": word, "steps": steps} for word, steps in RULES.items()]
    (tmp_path / "scenario.json").write_text(json.dumps({"turns": turns}))
    env = {
        "HOME": str(tmp_path),
        "ZCODE_CLAW_STATE_DIR": str(tmp_path / "state"),
        "ZCODE_BRIDGE_FAKE_ENGINE": "1",
        "FAKE_ZCODE_SCENARIO": str(tmp_path / "scenario.json"),
    }
    common = {"cli_path": BRIDGE, "cwd": tmp_path / "project", "env": env}
    return lambda **more: ClaudeAgentOptions(**common, **more)


async def ask(prompt, options):
    return [message async for message in query(prompt=prompt, options=options)]


async def turn(client, prompt):
    await client.query(prompt)
    return [message async for message in client.receive_response()][-1]


async def test_a_query(options):
    _init, said, result = await ask("hello", options())
    assert isinstance(said, AssistantMessage)
    assert said.content[0].text == result.result == "You said: hello"
    assert result.usage["input_tokens"] == 200
    assert result.usage["cache_read_input_tokens"] == 800


async def test_a_huge_tool_result_fits_the_sdks_buffer(options):
    assert (await ask("huge", options()))[-1].result == "Read it."


async def test_several_turns(options):
    async with ClaudeSDKClient(options()) as client:
        await turn(client, "plum")
        await client.set_model("glm-4.7")
        await client.set_permission_mode("acceptEdits")
        assert (await turn(client, "write")).permission_denials == []
        assert (await turn(client, "recall")).result == "plum | write"
        assert (await client.get_context_usage())["model"] == "GLM-4.7"


async def test_partial_messages(options):
    messages = await ask("think", options(include_partial_messages=True))
    deltas = [m.event.get("delta", {}) for m in messages if isinstance(m, StreamEvent)]
    assert "".join(delta.get("thinking", "") for delta in deltas) == "Let me see."
    assert [d["text"] for d in deltas if "text" in d] == ["One ", "two ", "three."]


async def test_a_permission_callback_allows_and_denies(options, tmp_path):
    async def decide(_name, arguments, _context):
        if arguments["file_path"].endswith("yes.txt"):
            return PermissionResultAllow()
        return PermissionResultDeny(message="Not that one.")

    async with ClaudeSDKClient(options(can_use_tool=decide)) as client:
        result = await turn(client, "write")
    assert "Not that one." in result.result
    assert len(result.permission_denials) == 1
    assert os.listdir(tmp_path / "project") == ["yes.txt"]


async def test_an_interrupt_is_followed_by_a_good_turn(options):
    async with ClaudeSDKClient(options(include_partial_messages=True)) as client:
        await client.query("slow")
        async for message in client.receive_response():
            if isinstance(message, StreamEvent) and "text" in message.event.get("delta", {}):
                await client.interrupt()
        assert (message.is_error, message.subtype) == (True, "error_during_execution")
        assert (await turn(client, "recall")).result == "slow"


async def test_the_engine_calls_an_in_process_tool(options):
    @tool("add", "Adds", {"a": int, "b": int})
    async def add(arguments):
        text = f"sum {arguments['a'] + arguments['b']}"
        return {"content": [{"type": "text", "text": text}]}

    servers = {"calc": create_sdk_mcp_server("calc", tools=[add])}
    chosen = options(mcp_servers=servers, allowed_tools=["mcp__calc__add"])
    async with ClaudeSDKClient(chosen) as client:
        assert (await turn(client, "add")).result == "sum 5"
        assert (await client.get_mcp_status())["mcpServers"][0]["status"] == "connected"


async def test_resume_and_fork(options):
    first = (await ask("plum", options()))[-1].session_id
    fork = (await ask("pear", options(resume=first, fork_session=True)))[-1].session_id
    assert fork != first
    resumed = (await ask("recall", options(resume=first)))[-1]
    assert (resumed.result, resumed.session_id) == ("plum", first)
    assert (await ask("recall", options(resume=fork)))[-1].result == "plum | pear"
