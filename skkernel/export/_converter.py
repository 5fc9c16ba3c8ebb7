"""skl2onnx's hooks: the outputs, types and nodes of our estimators, and an imputer's nodes."""

import itertools
import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.base import is_classifier, is_regressor

from skkernel._data import Array
from skkernel._feature_map import FeatureMap
from skkernel._model._input import is_precomputed
from skkernel._model._wrappers import unwrapped
from skkernel.export._batch import Batch, in_batches
from skkernel.export._decision import results
from skkernel.export._monomials import Monomials, non_monomial_part
from skkernel.export._tensor import FLOAT, ML_DOMAIN, TEXT, Tensor, constant, hstack, nodes

LEAST_OPSET, ML_OPSET = 13, 2
# Of skl2onnx's usual options, only raw_scores changes the graph. The outputs are always tensors.
OPTIONS = {"raw_scores": [False, True], "zipmap": [False, True], "nocl": [False, True]}


def register(estimator: type) -> None:
    alias = f"Skkernel{estimator.__name__}"
    if estimator is FeatureMap:
        update_registered_converter(estimator, alias, _set_feature_type, _convert_feature_map)
    else:
        update_registered_converter(
            estimator, alias, _set_types, _convert, parser=_declare, options=OPTIONS
        )


def _real_type(inputs: Sequence[Any]) -> Any:
    """Results are rounded to float32 only if that is the one kind of float among the inputs."""
    kinds = {type(variable.type) for variable in inputs}
    single = FloatTensorType in kinds and DoubleTensorType not in kinds
    return FloatTensorType if single else DoubleTensorType


def _labels(machine: Any) -> Array:
    if not is_classifier(machine):
        return np.array([-1, 1])  # outlier and inlier
    labels = machine.classes_.tolist()
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, TEXT)
    if all(isinstance(label, int | float) and -(2**63) <= label < 2**63 for label in labels):
        return np.array(labels, np.int64)
    raise ValueError(f"Cannot export the labels {labels} to ONNX, which takes text or integers.")


def _types(scope: Any, model: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    """Each output's name and type. The shapes are those that the model's methods return."""
    machine = unwrapped(model)
    real, k = _real_type(inputs), len(machine.n_support_)
    if is_regressor(machine):
        return {"prediction": real([None])}
    text = _labels(machine).dtype == TEXT
    types = {"label": (StringTensorType if text else Int64TensorType)([None])}
    raw = scope.get_options(model, {"raw_scores": False})["raw_scores"]
    if hasattr(machine, "predict_proba") and hasattr(machine, "_sigmoids_") and not raw:
        types["probabilities"] = real([None, k])
    if k <= 2:
        return types | {"scores": real([None])}
    columns = k * (k - 1) // 2 if machine.decision_function_shape == "ovo" else k
    return types | {"scores": real([None, columns])}


def _declare(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    operator = scope.declare_local_operator(f"Skkernel{type(model).__name__}", model)
    operator.inputs = inputs
    for name, kind in _types(scope, model, inputs).items():
        operator.outputs.append(scope.declare_local_variable(name, kind))
    return operator.outputs


def _set_types(operator: Any) -> None:
    """A meta-estimator declares the outputs itself, and leaves open the type of the labels."""
    types = _types(operator.scope_inst, operator.raw_operator, operator.inputs)
    if "label" in types:
        operator.outputs[0].type = types["label"]


def _convert(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset_onnx < LEAST_OPSET:
        raise ValueError(f"skkernel's models need a target_opset of {LEAST_OPSET} or more.")
    machine = unwrapped(operator.raw_operator)
    given = _inputs(operator)
    columns = _columns(machine, operator.inputs, given)
    wanted = _types(scope, operator.raw_operator, operator.inputs)
    variables = dict(zip(wanted, operator.outputs, strict=False))

    def compute(rows: Tensor) -> dict[str, Tensor]:
        found = results(machine, Batch(rows, *columns))
        return {name: found[name] for name in variables}

    outputs = [
        _as_declared(machine, name, value, variables[name])
        for name, value in in_batches(compute, given[0]).items()
    ]
    _add_nodes(scope, container, [*given, *outputs], [*operator.inputs, *variables.values()])


def _set_feature_type(operator: Any) -> None:
    shape = [None, operator.raw_operator.n_output_features_]
    operator.outputs[0].type = _real_type(operator.inputs)(shape)


def _convert_feature_map(scope: Any, operator: Any, container: Any) -> None:
    phi, given = operator.raw_operator, _inputs(operator)
    if (part := non_monomial_part(phi.kernel_)) is not None:
        raise ValueError(
            f"Cannot export the FeatureMap of {part!r} to ONNX, since its features are not"
            " monomials. Give the kernel to the machine instead."
        )
    monomials = Monomials(phi.kernel_, phi.n_features_in_, np.arange(phi.n_output_features_))
    features = monomials(hstack([each.astype(FLOAT) for each in given])) * monomials.scales
    output = features.astype(_dtype(operator.outputs[0]))
    _add_nodes(scope, container, [*given, output], [*operator.inputs, *operator.outputs])


def convert_imputer(scope: Any, operator: Any, container: Any) -> None:
    """A SimpleImputer. skl2onnx's own converter takes neither float64 nor text with NaN."""
    imputer, given = operator.raw_operator, _inputs(operator)
    if imputer.add_indicator or len(imputer.get_feature_names_out()) != imputer.n_features_in_:
        raise ValueError(
            f"Cannot export {imputer!r} to ONNX, since it adds or drops columns. Set"
            " add_indicator=False and keep_empty_features=True."
        )
    x: Any = hstack(given)
    marker, fill = imputer.missing_values, imputer.statistics_
    if x.dtype == TEXT:
        missing = x.encoded([marker if isinstance(marker, str) else "nan"], [0]) == 0
        filled = Tensor("Where", missing, fill.astype(str), x, dtype=TEXT)
    else:
        marker = x.dtype.type(marker) if isinstance(marker, Real) else np.nan
        missing = np.isnan(x) if np.isnan(marker) else x == marker
        filled = np.where(missing, fill.astype(float), x).astype(x.dtype)
    _add_nodes(scope, container, [*given, filled], [*operator.inputs, *operator.outputs])


def _inputs(operator: Any) -> list[Tensor]:
    return [Tensor(None, dtype=_dtype(variable)) for variable in operator.inputs]


def _add_nodes(scope: Any, container: Any, ends: list[Tensor], variables: list[Any]) -> None:
    """Add the nodes between some inputs and outputs, which are these variables of skl2onnx's."""
    names = {end.order: variable.full_name for end, variable in zip(ends, variables, strict=True)}
    prefix = scope.get_unique_variable_name("skkernel")
    for node in nodes(ends, names, (f"{prefix}_{i}" for i in itertools.count())):
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            op_domain=node.domain,
            op_version=ML_OPSET if node.domain else container.target_opset_onnx,
            **{each.name: helper.get_attribute_value(each) for each in node.attribute},
        )
    if any(end.dtype == TEXT and not end.operator for end in ends):
        # Text may be encoded in a subgraph, where skl2onnx does not look.
        container.node_domain_version_pair_sets.add((ML_DOMAIN, ML_OPSET))


def _dtype(variable: Any) -> Any:
    return helper.tensor_dtype_to_np_dtype(variable.type.to_onnx_type().tensor_type.elem_type)


def _columns(machine: Any, variables: Sequence[Any], given: list[Tensor]) -> tuple[Any, Any]:
    """The inputs and the names of a `Batch`. A frame's columns are found by name."""
    width = getattr(machine, "n_features_in_", 1)
    names = getattr(machine, "feature_names_in_", range(width))
    # The shape of a sample. A pipeline's earlier steps may leave it open.
    shapes = [tuple(variable.type.shape[1:]) for variable in variables]
    stacked = hasattr(machine, "weights_") and is_precomputed(machine.kernel_)
    wanted = (width, len(machine.weights_)) if stacked else (width,)
    by_name = {v.raw_name: tensor for v, tensor in zip(variables, given, strict=True)}
    if set(shapes) == {(1,)} and not by_name.keys().isdisjoint(names):
        return [by_name.get(name) for name in names], names
    if shapes in ([wanted], [(None,)], [()]):
        given[0].width = math.prod(wanted)
    elif shapes != [(1,)] * width:
        raise ValueError(
            f"The model takes samples of shape {wanted}, in one input or in one for each column;"
            f" got {', '.join(map(str, shapes))}."
        )
    return given, names


def _as_declared(machine: Any, name: str, value: Any, variable: Any) -> Tensor:
    """A matrix as an output. skl2onnx's meta-estimators expect a column for each class."""
    if name == "label":
        return constant(_labels(machine)).take(value.reshape(-1), axis=0)
    if len(variable.type.shape) == 1:
        value = value.reshape(-1)
    elif name == "scores" and len(machine.n_support_) == 2:
        value = hstack([0 - value, value])
    return value.astype(_dtype(variable))
