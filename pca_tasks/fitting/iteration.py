"""The pass that each round of the iterative solver takes, where no d × d or n × n matrix would fit."""

from dataclasses import dataclass

import numpy as np

from pca_tasks.contract.checker import Checked
from pca_tasks.core import Array
from pca_tasks.core.scaling import Scaler
from pca_tasks.engine.plan import Plan
from pca_tasks.engine.scan import Accumulator


@dataclass(frozen=True)
class _CrossProduct(Accumulator[Checked, Array]):
    """block · zᵀz, with no zᵀz."""

    label = "Iterating"

    scaler: Scaler
    block: Array

    def take(self, rows: Checked) -> Array:
        x = rows.x
        if rows.has_gaps:
            x = self.scaler.fill(x, overwrite=True)
        z = self.scaler.apply(x, overwrite=True)
        along = self.block @ z.T
        if rows.weights is not None:
            along *= rows.weights.astype(z.dtype)
        return (along @ z).astype(np.float64, copy=False)


def times_covariance(plan: Plan, scaler: Scaler, dof: float, block: Array) -> Array:
    """The block times the covariance of the scaled rows. A constant feature counts as exactly 0."""
    varies = scaler.spread > 0
    product = plan.scan(_CrossProduct(scaler, (block * varies).astype(plan.layout.dtype)))
    return product * (varies / dof)
