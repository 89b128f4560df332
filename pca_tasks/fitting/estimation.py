"""missing="em": replaces the moments that have means in their gaps with those of maximum likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pca_tasks.contract.checker import Checked
from pca_tasks.core import Array
from pca_tasks.core.em import Round, estimate
from pca_tasks.core.expected import LEAST_RIDGE
from pca_tasks.core.group_moments import GroupMoments
from pca_tasks.core.moments import Moments
from pca_tasks.core.sample import Sample, join
from pca_tasks.engine.plan import Plan
from pca_tasks.engine.scan import Accumulator
from pca_tasks.executors.cores import blas_threads

_HELD_CELLS = 4_000_000  # up to this many are read once and kept, for all rounds


def _of_members(rows: Checked, members: Array) -> Sample:
    """The rows that count, with the place of each one's group in the stack."""
    places, weights = members[rows.groups_or_zeros], rows.weights
    if weights is None:
        weights = np.ones(len(places))
    found = Sample(rows.x, weights, weights, places)
    counts = (places >= 0) & (weights > 0)
    if counts.all():
        return found
    return found.take(counts)


@dataclass(frozen=True)
class _Keeper(Accumulator[Checked, list[Sample]]):
    label = "Estimating the gaps"

    members: Array  # for each group its place in the stack, or −1

    def take(self, rows: Checked) -> list[Sample]:
        return [_of_members(rows, self.members)]


@dataclass(frozen=True)
class _RoundTaker(Accumulator[Checked, Array]):
    label = "Estimating the gaps"

    members: Array
    now: Round

    @property
    def groups(self) -> int:
        return len(self.members)

    def take(self, rows: Checked) -> Array:
        return _sums(_of_members(rows, self.members), self.now)


def with_gaps_estimated(plan: Plan, moments: Moments) -> tuple[Moments, Array]:
    """And the ridge that each group needed, in the order of the moments."""
    stack = moments
    if not isinstance(moments, GroupMoments):
        stack = GroupMoments.of_one(moments)
    assert isinstance(stack, GroupMoments)
    if stack.pairs is None:
        return moments, np.full(len(stack.groups), LEAST_RIDGE)
    members = np.full(len(plan.groups or [0]), -1)
    members[stack.groups] = np.arange(len(stack.groups))
    with blas_threads(1), plan.job.executor():
        estimated, _, ridges = estimate(stack, _way_to_sums(plan, members))
    if isinstance(moments, GroupMoments):
        return estimated, ridges
    return replace(moments, offset=estimated.offset[0], cross=estimated.cross[0]), ridges


def _way_to_sums(plan: Plan, members: Array) -> Callable[[Round], Array]:
    if plan.dataset.rows * len(plan.layout.features) > _HELD_CELLS:
        return lambda now: plan.scan(_RoundTaker(members, now))
    return partial(_sums, join(plan.scan(_Keeper(members))))


def _sums(rows: Sample, now: Round) -> Array:
    assert rows.groups is not None
    return now.sums(rows.rows, rows.weights, rows.groups)
