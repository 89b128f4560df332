"""Whether a batch departs from a model by more than chance and by enough to matter."""

from dataclasses import dataclass

import numpy as np

from pca_tasks.core import Array
from pca_tasks.core.fitted import Fitted

CHANCE = 1e-3  # of each test, across all features
MIN_ALARM_SHARE = 0.1
MIN_SHIFT = 0.5  # in training deviations
STUCK_SPREAD = 0.1  # the batch's deviation over the training one
_MIN_ROWS_TO_BE_STUCK = 30
_MOST_NAMED = 20


@dataclass(frozen=True)
class Activity:
    """What a batch looked like to a model. Arrays have one entry per feature."""

    n: float
    sums: Array  # of scaled rows
    squares: Array
    judged: int  # rows that `causes` counts among
    causes: Array  # flagged rows that blame each feature

    def __add__(self, other: "Activity") -> "Activity":
        return Activity(
            self.n + other.n,
            self.sums + other.sums,
            self.squares + other.squares,
            self.judged + other.judged,
            self.causes + other.causes,
        )


@dataclass(frozen=True)
class Move:
    feature: str
    how: str  # "shifted", "stuck" or "alarms"
    shift: float  # of the mean, in training deviations
    spread: float  # the batch's deviation over the training one
    alarms: int


@dataclass(frozen=True)
class Drift:
    found: bool
    flagged_share: float
    moves: list[Move]


@np.errstate(over="ignore", invalid="ignore")
def assess(fitted: Fitted, activity: Activity) -> Drift:
    """Test the share of alarms, and each feature's mean and spread.

    Each test asks that the whole confidence interval lie past a threshold that matters. Few rows
    then cannot alarm by chance, nor many rows over a trifle.
    """
    from scipy.special import bdtrc, stdtrit

    scaler, n = fitted.scaler, activity.n
    flagged, judged = int(activity.causes.sum()), activity.judged
    tolerated = min(max(MIN_ALARM_SHARE, 6 * fitted.alpha), 0.9)
    alarming = flagged > 0 and bool(bdtrc(flagged - 1, judged, tolerated) < CHANCE)

    usual_mean = (scaler.mean - scaler.center) / scaler.scale
    varies = ~scaler.constant  # one that starts to vary shows in SPE
    usual = np.where(varies, scaler.deviation / scaler.scale, 1) ** 2
    mean = activity.sums / n
    shift = (mean - usual_mean) / np.sqrt(usual)
    ratio = np.maximum(activity.squares - n * mean**2, 0) / max(n - 1, 1) / usual
    # The larger of the two variances, so that one wild row cannot pass for a shift.
    error = np.sqrt(np.maximum(ratio, 1) / n + 1 / fitted.n_rows)
    doubt = -stdtrit(fitted.n_rows - 1, CHANCE / 2 / len(shift)) * error
    shifted = varies & (np.abs(shift) - doubt > MIN_SHIFT)
    stuck = varies & fitted.lively & (ratio < STUCK_SPREAD**2) & (n >= _MIN_ROWS_TO_BE_STUCK)
    blamed = alarming & (activity.causes >= max(0.1 * flagged, 1))
    if alarming:
        blamed[activity.causes.argmax()] = True

    moved = np.flatnonzero(shifted | stuck | blamed)
    # Blame for an alarm can spread to related features, so a feature's own movement ranks first.
    size = np.where(stuck, np.inf, np.abs(shift) * shifted)
    moved = moved[np.lexsort((-activity.causes[moved], -size[moved]))][:_MOST_NAMED]
    moves = [
        Move(
            fitted.features[i],
            "stuck" if stuck[i] else "shifted" if shifted[i] else "alarms",
            float(np.nan_to_num(shift[i])),
            float(np.nan_to_num(np.sqrt(ratio[i]))),
            int(activity.causes[i]),
        )
        for i in moved
    ]
    return Drift(bool(moves), flagged / max(judged, 1), moves)


def lively_features(rows: Array, deviation: Array) -> Array:
    """Which features keep their spread in every stretch of these rows, so that its loss is a sign."""
    stretches = len(rows) // _MIN_ROWS_TO_BE_STUCK
    if stretches < 3:
        return np.zeros(rows.shape[1], bool)
    kept = rows[: min(stretches, 40) * _MIN_ROWS_TO_BE_STUCK].reshape(-1, _MIN_ROWS_TO_BE_STUCK, rows.shape[1])
    return kept.std(axis=1).min(axis=0) > 3 * STUCK_SPREAD * deviation
