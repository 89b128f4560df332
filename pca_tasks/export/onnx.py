"""A model as an ONNX graph, from a matrix of features to scores, T² and SPE."""

import json
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from pca_tasks.contract.layout import Layout
from pca_tasks.core.fitted import Fitted
from pca_tasks.errors import PCAError, quoted

_OPSET, _IR_VERSION = 17, 8  # what runtimes since 2022 can load
_DOUBLE = helper.np_dtype_to_tensor_dtype(np.dtype(np.float64))


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node and return the name of its result. An input that is no name becomes a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        name = name or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def row_sums(self, values: str) -> str:
        return self("ReduceSum", values, np.array([1], np.int64))

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def to_onnx(fitted: Fitted, layout: Layout) -> bytes:
    """Input and outputs have the model's float type. A row that cannot be scored gives NaN."""
    if categorical := [column.name for column in layout.columns if column.levels is not None]:
        raise PCAError(f"The ONNX graph takes one matrix of numbers, so not the categorical {quoted(categorical)}.")
    scaler, basis, add = fitted.scaler, fitted.basis, _Graph()
    kind = helper.np_dtype_to_tensor_dtype(layout.dtype)
    x = add("Cast", "features", to=_DOUBLE)
    for number in layout.missing.as_floats:
        x = add("Where", add("Equal", x, np.float64(number)), np.float64("nan"), x)
    unfilled = x
    if layout.fills_gaps:
        absent = add("IsNaN", x)
        seen = add.row_sums(add("Cast", add("Not", absent), to=_DOUBLE))
        x = add("Mul", add("Where", absent, scaler.mean, x), add("Div", seen, seen))  # 0/0 where nothing was seen
    if layout.normalize:
        x = add("Div", x, add("Sqrt", add.row_sums(add("Mul", x, x))))
    x = add("Add", x, add.row_sums(add("Sub", x, x)))  # 0, but NaN for a row with a NaN or an infinity
    z = add("Div", add("Sub", x, scaler.center), scaler.scale)
    judged = z
    if layout.fills_gaps and not fitted.gaps_as_means:  # from the observed cells, each row would need a solver
        judged = add("Add", z, add.row_sums(add("Sub", unfilled, unfilled)))
    t = add("MatMul", judged, basis.axes.T)
    residual = add("Sub", judged, add("MatMul", t, basis.axes))
    results = {
        "scores": (add("MatMul", z, fitted.projection), fitted.k),
        "t2": (add.row_sums(add("Div", add("Mul", t, t), basis.eigenvalues)), 1),
        "spe": (add.row_sums(add("Mul", residual, residual)), 1),
    }
    outputs = [
        helper.make_tensor_value_info(add("Cast", value, to=kind, name=name), kind, ["rows", width])
        for name, (value, width) in results.items()
    ]
    features = helper.make_tensor_value_info("features", kind, ["rows", len(fitted.features)])
    graph = helper.make_graph(add.nodes, "pca", [features], outputs, add.constants)
    model = helper.make_model(
        graph, producer_name="prefect-pca", ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", _OPSET)]
    )
    properties = {
        "id": fitted.id,
        "features": json.dumps(fitted.features),
        "limits": json.dumps(fitted.limits._asdict()),
    }
    helper.set_model_props(model, properties)
    return model.SerializeToString()
