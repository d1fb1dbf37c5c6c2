"""Runs the benchmarks named, or all. Start it with benches/run."""

import sys
import tempfile
from pathlib import Path

import goals
import scale
from rig import Rig

BENCHMARKS = {bench.__name__: bench for bench in (*goals.ALL, *scale.ALL)}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {' '.join(BENCHMARKS)}")
    for name in names or BENCHMARKS:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="zb-") as folder:
            BENCHMARKS[name](Rig(Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
