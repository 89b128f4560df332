"""Makes the data, runs each side in turn in fresh processes, and prints times, ratios and peak memory."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

from benchmarks import s3
from benchmarks.peers import PEERS
from benchmarks.workloads import WORKLOADS, make, source_of

US = "prefect-pca"
APPROXIMATE = {"IncrementalPCA": 0.05, "prince": 0.05}  # and how far off they may be


def measure(name, side, root):
    """One timing, in this process. Imports and set-up are not timed, but count towards the memory."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory(dir=root) as out:
        arguments = (workload, source_of(workload.data, root), Path(out))
        if side in PEERS:
            work = PEERS[side](*arguments)
        else:
            from benchmarks.ours import ours

            work = ours(*arguments, side)
        started = time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - started
    # Unlike getrusage, this does not inherit the parent's peak. It needs Linux.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    print(json.dumps([seconds, peak, list(map(float, answer))]))


def warm(folder):
    """Bring the files into the page cache, from which the last side's memory may have pushed them."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def compare(name, root, repeats, with_peers):
    folder = make(WORKLOADS[name].data, root)
    results = {side: [] for side in (US, *(WORKLOADS[name].peers if with_peers else ()))}
    for _ in range(repeats):
        for side, found in results.items():
            warm(folder)
            command = [sys.executable, "-m", "benchmarks", name, "--data", str(root), "--side", side]
            found.append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
    our_seconds, _, our_answer = min(results[US])
    for side, found in results.items():
        seconds, _, answer = min(found)
        error = max(abs(theirs - ours) for theirs, ours in zip(answer, our_answer, strict=True)) / our_answer[0]
        if error > APPROXIMATE.get(side, 1e-4 if WORKLOADS[name].data.form in ("vector", "npy") else 1e-9):
            sys.exit(f"{name}: the variances of {side} differ from those of {US} by {error:.1e}")
        peak = max(result[1] for result in found)
        print(f"| {name} | {side} | {seconds:.2f} s | {seconds / our_seconds:.1f}× | {peak:.2f} GB |", flush=True)


def main():
    names = [*WORKLOADS, "overheads"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"default: all of {', '.join(names)}")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), "prefect-pca-benchmarks"),
        help="kept between runs; all workloads take 40 GB",
    )
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.names) - set(names):
        parser.error(f"no workload {min(unknown)}")
    if given.side:
        measure(given.names[0], given.side, given.data)
        return
    print("| Workload | Side | Best time | Over ours | Peak memory |\n|---|---|--:|--:|--:|")
    for name in given.names or names:
        if name == "overheads":
            subprocess.run([sys.executable, "-m", "benchmarks.overheads", str(given.data)], check=True)
            continue
        folder = make(WORKLOADS[name].data, given.data)
        with s3.serving(folder) if name == "s3" else nullcontext():
            compare(name, given.data, given.repeats, not given.no_peers)


main()
