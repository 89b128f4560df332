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
SCRIPTS = ("interfaces", "overheads")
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


def in_fresh_process(name, side, root):
    if side in WORKLOADS:
        name, side = side, US
    warm(make(WORKLOADS[name].data, root))
    command = [sys.executable, "-m", "benchmarks", name, "--data", str(root), "--side", side]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def compare(name, root, repeats, with_peers):
    results = {side: [] for side in (US, *(WORKLOADS[name].peers if with_peers else ()))}
    for _ in range(repeats):
        for side, found in results.items():
            found.append(in_fresh_process(name, side, root))
    our_seconds, _, our_answer = min(results[US])
    tolerance = 1e-4 if WORKLOADS[name].data.form in ("vector", "npy") else 1e-9
    for side, found in results.items():
        seconds, _, answer = min(found)
        error = max(abs(theirs - ours) for theirs, ours in zip(answer, our_answer, strict=True)) / our_answer[0]
        if side not in WORKLOADS and error > APPROXIMATE.get(side, tolerance):
            sys.exit(f"{name}: the variances of {side} differ from those of {US} by {error:.1e}")
        peak, slowest = max(result[1] for result in found), max(found)[0]
        figures = f"{seconds:.2f} s | {slowest:.2f} s | {seconds / our_seconds:.2f}× | {peak:.2f} GB"
        print(f"| {name} | {side} | {figures} |", flush=True)


def main():
    names = [*WORKLOADS, *SCRIPTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="workload", help=f"default: all of {', '.join(names)}")
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir(), "prefect-pca-benchmarks"),
        help="kept between runs; all workloads take 45 GB",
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
    print("| Workload | Side | Best time | Worst | Over ours | Peak memory |\n|---|---|--:|--:|--:|--:|")
    for name in given.names or names:
        if name in SCRIPTS:
            subprocess.run([sys.executable, "-m", f"benchmarks.{name}", str(given.data)], check=True)
            continue
        folder = make(WORKLOADS[name].data, given.data)
        with s3.serving(folder) if WORKLOADS[name].data.form == "s3" else nullcontext():
            compare(name, given.data, given.repeats, not given.no_peers)


main()
