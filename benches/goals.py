"""The bridge beside git, zcode-supervisor and zcode-acp, on the same work."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial

from rig import BRIDGE, FAKE, PACKET, Json, Pipe, Rig, compare, medians, timed

SUPERVISOR = "zcode-supervisor"
HOST_REPLIES = {
    "session/requestRuntimePreferences": {"nativeSearchEnhancementsEnabled": False},
    "session/readReplyLanguage": {"language": None},
}
Started = tuple[Pipe, Callable[[], object]]


def write_packet(rig: Rig) -> None:
    task = ["--workspace", ".", "--objective", "Edit it", "--out", "../packet.json"]
    rig.run(SUPERVISOR, "packet", *task, *PACKET)


def snapshot_and_audit(rig: Rig, program: str) -> float:
    took = rig.run(program, "snapshot", "--workspace", ".", "--out", "../before")
    rig.reset()
    files = ["--snapshot", "../before", "--packet", "../packet.json"]
    return took + rig.run(program, "audit", "--workspace", ".", *files)


def supervision(rig: Rig) -> None:
    rig.grow(50_000)
    rig.commit()

    def first_ever() -> float:
        rig.forget()
        return rig.first_turn()

    cold, status = medians(7, first_ever, rig.git_status)
    compare("first turn ever, 50,000 files", cold, "git status", status)
    stored = sum(file.stat().st_size for file in (rig.home / ".local").rglob("*"))
    print(f"state directory after it: {stored / 1e6:.1f} MB")
    fresh, status = medians(9, rig.first_turn, rig.git_status)
    compare("first turn of a later process", fresh, "git status", status)
    bridge = rig.bridge(*PACKET)
    bridge.turn()
    warm, status = medians(21, partial(rig.edit_turn, bridge), rig.git_status)
    compare("warm turn", warm, "git status", status)
    bridge.close()

    write_packet(rig)

    def ours() -> float:
        rig.forget()
        return snapshot_and_audit(rig, BRIDGE)

    cold, theirs = medians(5, ours, partial(snapshot_and_audit, rig, SUPERVISOR))
    compare("snapshot and audit, with no earlier state", cold, SUPERVISOR, theirs)


def run_packet(rig: Rig) -> None:
    rig.grow(1000)
    rig.commit()
    write_packet(rig)
    engine = rig.home / "zcode.cjs"
    engine.write_text("require('fs').writeFileSync('target.txt', 'changed'); console.log('{}')")
    rig.env["ZCODE_CLI_PATH"] = str(engine)
    flags = ["--packet", "../packet.json", "--out", "../result.json", "--no-bootstrap"]

    def run(program: str) -> float:
        rig.reset()
        return rig.run(program, "run-packet", *flags, "--usage-snapshot-source", "none")

    ours, theirs = medians(9, partial(run, BRIDGE), partial(run, "zcodectl"))
    compare("run-packet, 1,000 files", ours, "zcodectl", theirs)


def bare_engine(rig: Rig) -> Started:
    """The least that any client must do."""
    own_file = rig.home / ".zcode/v2/provider_config.json"
    variable = f"ZCODE_PERSONAL_PROVIDER_CONFIG_FILE={own_file}"
    engine = Pipe(rig, ["env", variable, str(FAKE), "app-server", "--stdio"])

    def call(method: str, params: Json, end: bytes = b'"awaited"') -> Json:
        engine.send({"id": "awaited", "method": method, "params": params})
        while (frame := engine.until(end, b'"method":"session/re')).get("method") in HOST_REPLIES:
            engine.send({"id": frame["id"], "result": HOST_REPLIES[frame["method"]]})
        assert "error" not in frame, frame
        return frame

    place = {"workspacePath": str(rig.workspace), "workspaceKey": str(rig.workspace)}
    session = {"sessionId": call("session/create", {"workspace": place})["result"]["session"]["sessionId"]}
    model = {"providerId": "zai-api", "modelId": "GLM-5.3", "options": {"reasoningLevel": "max"}}
    call("session/setModel", {**session, "model": model})
    call("session/subscribe", {**session, "deliveryKind": "desktop-continuous"})

    return engine, partial(call, "session/send", {**session, "content": "go"}, b"prompt_completed")


def ours(rig: Rig) -> Started:
    bridge = rig.bridge("--include-partial-messages")
    bridge.until(b'"init"')
    return bridge, bridge.turn


def zcode_acp(rig: Rig) -> Started:
    agent = Pipe(rig, ["env", f"PATH={rig.acp_path}", sys.executable, "-c", "import zcode_acp; zcode_acp.main()"])
    agent.call("initialize", {"protocolVersion": 1})
    session = agent.call("session/new", {"cwd": str(rig.workspace), "mcpServers": []})
    prompt = {"sessionId": session["sessionId"], "prompt": [{"type": "text", "text": "go"}]}
    return agent, lambda: agent.call("session/prompt", prompt)


def overhead(rig: Rig) -> None:
    rig.grow(100)
    rig.commit()
    clients = (bare_engine, ours, zcode_acp)

    def added(what: str, times: list[float]) -> None:
        bare, bridged, peer = times
        compare(f"{what}, added to the engine's {bare:.1f} ms", bridged - bare, "zcode-acp", peer - bare)

    def start(client: Callable[[Rig], Started]) -> float:
        started: list[Started] = []
        took = timed(lambda: started.append(client(rig)))
        started[0][0].close()
        return took

    added("spawn to init", medians(11, *(partial(start, client) for client in clients)))
    for what, steps in (("trivial turn", [{"say": "Hi."}]), ("20,000 deltas", [{"deltas": 20_000}])):
        rig.play(steps)
        running = [client(rig) for client in clients]
        added(what, medians(11, *(partial(timed, turn) for _, turn in running)))
        compare("peak memory", running[1][0].megabytes(), "zcode-acp", running[2][0].megabytes(), "MB")
        for pipe, _ in running:
            pipe.close()


def memory(rig: Rig) -> None:
    rig.grow(100_000, mean_size=1000)
    rig.commit()
    bridge = rig.bridge(*PACKET)
    bridge.turn()
    for _ in range(5):
        rig.edit_turn(bridge)
    write_packet(rig)
    rig.run(SUPERVISOR, "snapshot", "--workspace", ".", "--out", "../before")
    audit = [SUPERVISOR, "audit", "--workspace", ".", "--snapshot", "../before", "--packet", "../packet.json"]
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=-3, check=True)\n"
    peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    theirs = subprocess.check_output([sys.executable, "-c", peak, *audit], cwd=rig.workspace)
    compare("peak memory, 100,000 files", bridge.megabytes(), SUPERVISOR, int(theirs) / 1024, "MB")
    bridge.close()


ALL = (supervision, run_packet, overhead, memory)
