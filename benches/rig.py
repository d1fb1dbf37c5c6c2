"""A temporary home and workspace, and ways to time programs in them."""

import json
import os
import random
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from acp_check import environment

Json = dict[str, Any]

BRIDGE = "zcode-bridge"
FAKE = Path(shutil.which("fake-app-server") or "fake-app-server")
SDK = ["--output-format", "stream-json", "--verbose", "--input-format", "stream-json"]
PACKET = ["--allowed", "target.txt", "--validation", "true"]
EDIT = [{"write": {"path": "target.txt", "content": "changed\n"}}, {"say": "Done."}]


def timed(work: Callable[[], object]) -> float:
    """In milliseconds."""
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def medians(rounds: int, *samplers: Callable[[], float]) -> list[float]:
    """Takes turns, so that a busy moment of the machine falls on all alike."""
    samples = [[sample() for sample in samplers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def compare(what: str, ours: float, other: str, theirs: float, unit: str = "ms") -> None:
    ratio = f"{ours / theirs:.3g}" if theirs > 0 else "-"
    print(f"{what}: {ours:.1f} {unit}; {other} {theirs:.1f} {unit}; ratio {ratio}", flush=True)


class Pipe:
    """A program that reads and writes lines of JSON."""

    def __init__(self, rig: "Rig", command: list[str]) -> None:
        self.process = subprocess.Popen(
            command,
            env=rig.env,
            cwd=rig.workspace,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self.process.stdin and self.process.stdout
        self.stdin, self.stdout = self.process.stdin, self.process.stdout

    def send(self, frame: Json) -> None:
        self.stdin.write(json.dumps(frame).encode() + b"\n")
        self.stdin.flush()

    def until(self, *marks: bytes) -> Json:
        """Parses only the line that is waited for, so that we add little ourselves."""
        for line in self.stdout:
            if any(mark in line for mark in marks):
                frame: Json = json.loads(line)
                return frame
        raise EOFError(f"{self.process.args!r} ended before {marks}")

    def call(self, method: str, params: Json) -> Json:
        self.send({"jsonrpc": "2.0", "id": "awaited", "method": method, "params": params})
        result: Json = self.until(b'"awaited"')["result"]
        return result

    def turn(self, prompt: str = "go") -> Json:
        self.send({"type": "user", "message": {"content": prompt}})
        result = self.until(b'"type":"result"')
        assert not result["is_error"], result["result"][:500]
        return result

    def megabytes(self, field: str = "VmHWM") -> float:
        """Its resident memory: by default the peak, or with `VmRSS` the present."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) / 1024

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()


class Rig:
    def __init__(self, folder: Path) -> None:
        self.home, self.workspace = folder / "home", folder / "work"
        self.workspace.mkdir()
        self.env = environment(self.home, FAKE, "4.0")
        self.env |= {"ZCODE_BIN": str(FAKE), "ZAI_API_KEY": "fake-key"}
        del self.env["FAKE_ZCODE_LOG"]
        # The engine's `node` is a stand-in, which only zcode-acp must see.
        self.acp_path, self.env["PATH"] = self.env["PATH"], os.environ["PATH"]
        (self.home / ".gitconfig").write_text("[user]\nname=b\nemail=b\n[gc]\nauto=0\n")
        self.play(EDIT)

    def play(self, steps: list[Any], **switches: object) -> None:
        scenario = {"turns": [{"steps": steps}], **switches}
        (self.home / "scenario.json").write_text(json.dumps(scenario))

    def grow(self, files: int, below: str = "src", mean_size: int = 8000) -> None:
        """Twenty text files in each directory, of log-normal sizes."""
        dice = random.Random(files)
        text = "".join(dice.choices("etaoin shrdlu\n", k=1 << 20))
        for number in range(files):
            folder = self.workspace / below / f"{number // 1000}/{number // 20 % 50}"
            if number % 20 == 0:
                folder.mkdir(parents=True, exist_ok=True)
            size = int(dice.lognormvariate(0, 1) * mean_size / 1.65)
            (folder / f"file{number}.txt").write_text(f"{number}\n{text[:size]}")

    def commit(self) -> None:
        self.reset()
        # Git distrusts a file that is as new as its index.
        time.sleep(1)
        self.run("sh", "-ec", "git init -q .; git -c core.compression=0 add -A; git commit -qm all")
        self.run("git", "-c", "core.compression=0", "repack", "-adq", "--window=0")
        os.sync()
        self.run("git", "status")

    def reset(self) -> None:
        """Gives the next turn's write something to change."""
        (self.workspace / "target.txt").write_text(f"{time.time()}\n")

    def forget(self) -> None:
        shutil.rmtree(self.home / ".local", ignore_errors=True)

    def run(self, *command: str) -> float:
        """Returns the milliseconds that it took."""
        return timed(lambda: subprocess.run(command, env=self.env, cwd=self.workspace, check=True, capture_output=True))

    def git_status(self) -> float:
        return self.run("git", "status", "--porcelain")

    def bridge(self, *args: str) -> Pipe:
        return Pipe(self, [BRIDGE, *SDK, *args])

    def edit_turn(self, bridge: Pipe) -> float:
        self.reset()
        results: list[Json] = []
        took = timed(lambda: results.append(bridge.turn()))
        assert results[0]["supervisor"]["changed_files"]["modified"] == ["target.txt"]
        return took

    def first_turn(self) -> float:
        """From the start of a process to its first result."""
        self.reset()
        bridge = self.bridge(*PACKET)
        took = timed(bridge.turn)
        bridge.close()
        return took
