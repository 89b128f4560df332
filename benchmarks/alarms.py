"""Prints the figures of docs/monitoring.md: false alarms, detection and drift, on public and on made-up data."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from pca_tasks import fit, score

FAULTS = range(1, 22)
INVISIBLE_FAULTS = (3, 9, 15)  # they leave no trace in the means or variances
ONSET, DAY = 160, 1_440


def drifts(rows, model):
    with tempfile.TemporaryDirectory() as output:
        return score(rows.reset_index(drop=True), model, output, report=False).drift


def flagged(model, rows):
    return model.diagnose(rows).pca_outlier.mean()


def false_alarms(model, rows):
    found = model.diagnose(rows)
    return (found.pca_t2 > model.limits.t2).mean(), (found.pca_spe > model.limits.spe).mean()


def stretches(rows, length):
    return [rows[start : start + length] for start in range(0, len(rows) - length + 1, length)]


def tennessee_eastman(data):
    def read(number, suffix="_te"):
        return pd.read_parquet(data / "tep" / f"d{number:02}{suffix}.parquet")

    training, normal, faulty = read(0, ""), read(0), {fault: read(fault) for fault in FAULTS}
    model = fit(training, n_components=11)
    spoilt = fit(pd.concat([training, faulty[6][-10:]], ignore_index=True), n_components=11)
    visible = [fault for fault in FAULTS if fault not in INVISIBLE_FAULTS]
    return {
        "normal rows flagged": flagged(model, normal),
        "the same, with formula limits": flagged(fit(training, n_components=11, limits="formula"), normal),
        "faults 1, 2, 4, 6 and 14 flagged, at worst": min(flagged(model, faulty[f][ONSET:]) for f in (1, 2, 4, 6, 14)),
        "all 21 faults flagged, on average": np.mean([flagged(model, rows[ONSET:]) for rows in faulty.values()]),
        "faults 1, 2, 6 and 14 flagged, at worst, with ten rows of fault 6 in training": min(
            flagged(spoilt, faulty[fault][ONSET:]) for fault in (1, 2, 6, 14)
        ),
        "drift on 50 normal rows": [drifts(rows, model) for rows in stretches(normal, 50)],
        "drift on the 160 rows before a fault": [drifts(rows[:ONSET], model) for rows in faulty.values()],
        "drift on the faults other than 3, 9 and 15": [drifts(faulty[fault][ONSET:], model) for fault in visible],
    }


def secom(data):
    wafers = pd.read_parquet(data / "secom" / "secom_1567x431.parquet").query("label == -1")
    figures = {}
    for limits in ("calibrated", "formula"):
        model = fit(wafers[:1000], exclude="label", missing="mean", variance=0.9, limits=limits)
        for statistic, share in zip(("T²", "SPE"), false_alarms(model, wafers[1000:]), strict=True):
            figures[f"later good wafers above the {limits} limit of {statistic}"] = share
    return figures


def servers(data):
    own, later, shifted, shares = [], [], [], []
    for _, rows in pd.read_parquet(data / "smd" / "train.parquet").groupby("machine"):
        rows = rows.drop(columns=["machine", "time"]).reset_index(drop=True)
        model, days = fit(rows), stretches(rows, DAY)
        own += [drifts(day, model) for day in days]
        varying = rows.columns[rows.nunique() > 100]
        for day, name in zip(days, varying, strict=False):
            shifted.append(drifts(day.assign(**{name: day[name] + 3 * rows[name].std()}), model))
        split = int(0.7 * len(rows))
        early = fit(rows[:split])
        later += [drifts(day, early) for day in stretches(rows[split:], DAY)]
        shares.append(flagged(early, rows[split:]))
    return {
        "drift on a day of their own training data": own,
        "drift on the days after a fit on the first 70%": later,
        "rows flagged in those days, on average": np.mean(shares),
        "the same, on the worst server": max(shares),
        "drift on a day with one feature 3 deviations off": shifted,
    }


def made_up():
    rng = np.random.default_rng(0)
    mixing, mode = rng.normal(size=(3, 12)), rng.normal(size=12) * 8

    def rows(n):
        return rng.normal(size=(n, 3)) @ mixing + 0.3 * rng.normal(size=(n, 12))

    model = fit(np.vstack([rows(4_500), rows(500) + mode]), n_components=4)
    faulty = rows(5_000)
    faulty[:, 0] += 6 * faulty[:, 0].std() * rng.choice([-1, 1], len(faulty))
    return {
        "later rows flagged, of a mode with a tenth of the training rows": flagged(model, rows(5_000) + mode),
        "rows flagged that are 6 deviations off in one feature, by that model": flagged(model, faulty),
    }


def shown(figure):
    return f"{sum(figure)} of {len(figure)}" if isinstance(figure, list) else f"{figure:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("PCA_REFERENCE_DATA"), help="has tep, secom and smd"
    )
    data = parser.parse_args().data
    parts = {"made up": made_up()}
    if data is not None:
        parts = {"Tennessee Eastman": tennessee_eastman(data), "SECOM": secom(data), "servers": servers(data)} | parts
    print("| Data | Figure | Result |\n|---|---|--:|")
    for name, figures in parts.items():
        for what, figure in figures.items():
            print(f"| {name} | {what} | {shown(figure)} |")


if __name__ == "__main__":
    main()
