"""Small files that decode to gigabytes are read in under one."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
from support import ROOT, frame, save

PEAK = """
import resource, sys
sys.path.insert(0, {tests!r})
from support import published
from pca_tasks import run
{call}
print([line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")][0])
"""


def peak_gigabytes(call):
    script = PEAK.format(tests=str(ROOT / "tests"), call=call)
    return int(subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE).stdout) / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "call",
    [
        "run('a.parquet', 'out', workers=2)",
        "run('a.parquet', 'out', workers=2, exclude='text')",
        "published('a.parquet', 'out/s.parquet', workers=2)",
    ],
)
def test_a_long_text_that_is_repeated(call):
    rows = 200_000
    codes = np.minimum(np.arange(rows) // 5_000, 1).astype(np.int32)  # the first rows do not give it away
    text = pa.DictionaryArray.from_arrays(codes, ["short", "long " * 2_000])
    table = pa.table({"a": np.arange(rows) % 7, "b": np.arange(rows) % 11, "text": text})
    assert save(table, "a.parquet", store_schema=False).stat().st_size < 500_000
    assert peak_gigabytes(call) < 1
    assert pa.dataset.dataset(next(Path("out").rglob("s*"))).count_rows() == rows


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("options", ["exclude='tags'", "keep='tags'"])
def test_a_json_map_with_a_new_key_on_each_line(options):
    records = [{**row, "tags": {f"k{i}": 1}} for i, row in enumerate(frame(25_000, 2).round(2).to_dict("records"))]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert peak_gigabytes(f"assert run('a.jsonl', 'out', {options}).rows_scored == 25_000") < 1
