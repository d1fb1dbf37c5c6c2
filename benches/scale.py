"""Each feature on small and large inputs. Ten times the work should cost about ten times as much."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
from functools import partial
from pathlib import Path

from rig import BRIDGE, PACKET, Pipe, Rig, compare, medians, timed


def turns_beside_git(rig: Rig, what: str, *, has_git: bool = True) -> None:
    yardstick = "git status" if has_git else "find -size"
    measure = rig.git_status if has_git else partial(rig.run, "find", ".", "-size", "+1G")
    rig.forget()
    rig.reset()
    bridge = rig.bridge(*PACKET)
    first = timed(bridge.turn)
    warm, other = medians(7, partial(rig.edit_turn, bridge), measure)
    compare(f"{what}: first turn ever", first, yardstick, other)
    compare(f"{what}: warm turn ({bridge.megabytes():.0f} MB at the peak)", warm, yardstick, other)
    bridge.close()


def real_tree(rig: Rig) -> None:
    sources = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "registry/src"
    shutil.copytree(sources, rig.workspace / "vendor")
    what = f"{sum(len(names) for _, _, names in os.walk(rig.workspace))} files of Cargo's sources"
    os.sync()
    turns_beside_git(rig, f"{what}, no git", has_git=False)
    rig.commit()
    turns_beside_git(rig, what)
    copy = rig.run("git", "worktree", "add", "-q", "--detach", "../plain")
    took = rig.run(BRIDGE, "-p", "go", "--worktree", "--name", "w", *PACKET)
    compare("-p --worktree", took, "git worktree add", copy)
    compare("accept", rig.run(BRIDGE, "accept", "w"), "git status", rig.git_status())


def many_files(rig: Rig) -> None:
    for files, below in ((5000, "a"), (45_000, "b"), (450_000, "c")):
        rig.grow(files, below, mean_size=0)
        rig.commit()
        turns_beside_git(rig, f"{files} more files")
    (rig.home / "packet.json").write_text('{"objective": "Edit", "allowed_files": ["."], "validation": "true"}')
    took = rig.run(BRIDGE, "run-packet", "--packet", "../home/packet.json", "--usage-snapshot-source", "none")
    compare("run-packet", took, "git status", rig.git_status())


def ignored_tree(rig: Rig) -> None:
    rig.grow(1000)
    rig.grow(100_000, "node_modules", mean_size=0)
    (rig.workspace / ".gitignore").write_text("node_modules\n")
    rig.commit()
    turns_beside_git(rig, "1,000 files and 100,000 ignored")


def many_changes(rig: Rig) -> None:
    for files in (500, 5000):
        rig.grow(files, f"{files}")
        rig.commit()
        edit = f"find {files} -type f | while read f; do echo more >> $f; done"
        rig.play([{"bash": edit}, {"say": "Done."}])
        turn = rig.run(BRIDGE, "-p", "go", "--name", f"{files}", "--mode", "yolo", "--validation", "true")
        git_diff = rig.run("git", "diff")
        compare(f"-p that changes {files} files", turn, "git diff", git_diff)
        compare("diff", rig.run(BRIDGE, "diff", f"{files}"), "git diff", git_diff)
        undo = rig.run(BRIDGE, "undo", f"{files}")
        rig.run("sh", "-c", edit)
        compare("undo", undo, "git checkout", rig.run("git", "checkout", "."))


def huge_file(rig: Rig) -> None:
    rig.commit()
    for size in ("100M", "1G"):
        rig.play([{"bash": f"yes 'a line of a log' | head -c {size} > big"}, {"say": "Done."}])
        bridge = rig.bridge("--mode", "yolo", "--validation", "true")
        took, what = timed(bridge.turn), f"a turn that writes {size} ({bridge.megabytes():.0f} MB at the peak)"
        compare(what, took, "git hash-object", rig.run("git", "hash-object", "big"))
        bridge.close()
        rig.play([{"write": {"path": "target.txt", "content": "changed\n"}}])
        turns_beside_git(rig, f"beside an untracked {size}")
        (rig.workspace / "big").unlink()


def long_history(rig: Rig) -> None:
    rig.run(BRIDGE, "-p", "go")
    for megabytes in (0, 2.6, 26):
        rig.play([{"say": "Hi."}], resume_padding=int(megabytes * 1e6))
        bridge = rig.bridge("--continue")
        took = timed(bridge.turn)
        print(f"a resume of {megabytes} MB, and a turn: {took:.0f} ms, {bridge.megabytes():.0f} MB at the peak")
        bridge.close()


def full_store(rig: Rig) -> None:
    rig.reset()
    rig.run(BRIDGE, "-p", "go", "--name", "s", *PACKET)
    commands = ("-p go -c", "sessions", "sessions s", "diff s", "usage", "usage --export", "doctor")
    for sessions in (0, 100, 1000):
        with sqlite3.connect(rig.home / ".local/state/zcode-bridge/bridge.sqlite") as store:
            store.executescript(f"""
                CREATE TEMP VIEW n AS WITH RECURSIVE n(i) AS
                    (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i <= 1000) SELECT i FROM n;
                INSERT OR IGNORE INTO sessions SELECT i, 'sess_' || i, NULL, '/old', '{{}}', 1, i, i
                    FROM n WHERE i <= {sessions} + 1;
                INSERT OR IGNORE INTO turns SELECT key, i - 1, prompt, NULL, started_at, finished_at, state, model,
                    1, 1, 1, 1, report FROM sessions, n, turns
                    WHERE key > 1 AND i <= 101 AND session = 1 AND number = 1;""")
        times = medians(5, *(partial(rig.run, BRIDGE, *command.split()) for command in commands))
        print(f"{sessions * 100} turns:", "; ".join(f"{c} {t:.0f} ms" for c, t in zip(commands, times, strict=True)))


def long_session(rig: Rig) -> None:
    rig.grow(100)
    rig.commit()
    bridge = rig.bridge(*PACKET)
    for thousand in range(1, 6):
        took = statistics.median(rig.edit_turn(bridge) for _ in range(1000))
        files = len(os.listdir(f"/proc/{bridge.process.pid}/fd"))
        print(f"turn {thousand}000: {took:.1f} ms a turn, {bridge.megabytes('VmRSS'):.1f} MB, {files} open files")
    bridge.close()


def mcp_sessions(rig: Rig) -> None:
    rig.grow(1000)
    rig.commit()
    task = {"prompt": "go", "worktree": True, "packet": {"allowed_files": ["target.txt"], "validation": "true"}}

    def delegate(server: Pipe, sessions: int) -> None:
        for number in range(sessions):
            call = {"name": "send", "arguments": task}
            server.send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": call})
        for _ in range(sessions):
            result = server.until(b"structuredContent")["result"]["structuredContent"]
            assert result.get("is_error") is False, result

    for sessions in (1, 4, 32):
        server = Pipe(rig, [BRIDGE, "mcp"])
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
        start = timed(partial(server.call, "initialize", hello))
        server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        took = timed(partial(delegate, server, sessions))
        print(f"start {start:.0f} ms; {sessions} worktrees of 1,000 files: {took:.0f} ms, {server.megabytes():.0f} MB")
        server.close()


def secret_scan(rig: Rig) -> None:
    """Every hit is a false alarm, or a test key that looks just like a real one."""
    listing = ["cargo", "metadata", "--format-version=1", "--filter-platform=host-tuple"]
    crates = [crate for crate in json.loads(subprocess.check_output(listing))["packages"] if crate["source"]]
    rig.run(BRIDGE, "snapshot", "--workspace", ".", "--out", "../before")
    for crate in crates:
        source = Path(crate["manifest_path"]).parent
        shutil.copytree(source, rig.workspace / source.name)
    (rig.home / "packet.json").write_text('{"allowed_files": ["."], "validation": "true"}')
    audit = [BRIDGE, "audit", "--workspace", ".", "--snapshot", "../before", "--packet", "../home/packet.json"]
    report = json.loads(subprocess.run(audit, env=rig.env, cwd=rig.workspace, capture_output=True, check=False).stdout)
    hits = [hit for violation in report["violations"] for hit in violation.get("findings", [])]
    lines = sum((rig.workspace / name).read_bytes().count(b"\n") for name in report["changed_files"]["added"])
    for hit in hits:
        line = (rig.workspace / hit["file"]).read_bytes().split(b"\n")[hit["line"] - 1].strip()
        print(f"{hit['file']}:{hit['line']} {hit['type']} {line[:100]!r}")
    print(f"{len(hits)} hits in {lines} lines of {report['changed_count']} files of {len(crates)} crates")


ALL = (
    secret_scan,
    real_tree,
    many_files,
    ignored_tree,
    many_changes,
    huge_file,
    long_history,
    full_store,
    long_session,
    mcp_sessions,
)
