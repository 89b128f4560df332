"""An incremental refit reads only what is new, and always gives a fresh fit's answer."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from support import close, frame, same_fit, save

from pca_tasks import fit, run


def write_day(day, rows=300, seed=None, suffix="parquet"):
    x = frame(rows, seed=day if seed is None else seed).assign(kind=lambda t: np.where(t.x0 > 0, "a", "b"))
    x.loc[0, "x1"] = np.nan
    path = save(x, f"in/date=2026-01-{day:02}/part.{suffix}")
    if suffix == "csv":
        x.to_csv(path, index=False)
    return path


def refit(**options):
    """Refit, check the result against a fresh fit, and return the number of files read."""
    options = {"n_components": 3, "max_rejected": 0.5, "scores": False, "report": False} | options
    done, fresh = run("in", "out", incremental=True, **options), run("in", "fresh", **options)
    same_fit(done.model, fresh.model)
    close(list(done.model.limits.values()), list(fresh.model.limits.values()), 1e-8)
    pd.testing.assert_frame_equal(done.rejected(), fresh.rejected())
    assert done.record.failed_checks == fresh.record.failed_checks
    return done.files_read


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("options", [{}, {"missing": "mean", "categorical": "kind"}])
def test_new_rewritten_deleted_and_late_files(suffix, options):
    paths = [write_day(day, suffix=suffix) for day in (2, 3, 4)]
    assert (refit(**options), refit(**options)) == (3, 0)
    write_day(5, suffix=suffix)
    assert refit(**options) == 1
    write_day(1, suffix=suffix)
    assert refit(**options) == 1

    before = paths[0].stat()
    write_day(2, seed=77, suffix=suffix)
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert refit(**options) == 1

    stored = len(os.listdir("out/_moments"))
    paths[1].unlink()
    assert refit(**options) == 0
    assert len(os.listdir("out/_moments")) < stored


def test_settings_that_change_the_moments_and_those_that_do_not():
    write_day(1), write_day(2)
    refit()
    assert refit(scale="minmax", whiten=True, alpha=0.05) == 0
    for options in ({"exclude": "x4"}, {"missing": "mean"}, {"normalize": True}, {"weights": "x0", "max_rejected": 1}):
        assert refit(**options) == 2


def test_a_changed_contract():
    write_day(1), write_day(2)

    def contract(*checks):
        return pa.DataFrameSchema({"x0": pa.Column(float, list(checks))})

    assert [refit(contract=contract(pa.Check.gt(bound))) for bound in (-4, -4, -3)] == [2, 0, 2]
    bound = [0.0]
    custom = contract(pa.Check(lambda v: v > bound[0], element_wise=True), pa.Check(lambda s: s < s.max()))
    for bound[0] in (-4, -3):
        refit(contract=custom)
        write_day(3, rows=2000, seed=int(-bound[0]))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:700] + b"\xff" * 8 + b[708:], lambda b: b[::-1]]
)
def test_a_damaged_store_costs_only_time(damage):
    write_day(1), write_day(2)
    refit()
    for entry in Path("out/_moments").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert (refit(), refit()) == (2, 0)


def test_a_rolling_window_with_a_sampled_calibration():
    for day in range(1, 7):
        write_day(day, rows=6000)
    assert [refit(window=window) for window in (4, 2, 6)] == [4, 0, 2]
    write_day(7, rows=6000)
    assert refit(window=3) == 1
    same_fit(fit("in", window=3), fit([f"in/date=2026-01-0{day}" for day in (5, 6, 7)]))
    same_fit(fit("in", window=2, date="2026-01-04"), fit([f"in/date=2026-01-0{day}" for day in (3, 4)]))


def test_no_row_outlives_its_file():
    x = frame()
    save(x, "in/1.parquet"), save(frame(seed=1), "in/2.parquet")

    def is_stored():
        return any(x.iloc[0].to_numpy().tobytes() in entry.read_bytes() for entry in Path("out/_moments").iterdir())

    refit()
    assert is_stored()
    shutil.move("in/1.parquet", "gone.parquet")
    refit()
    assert not is_stored()
