"""Export to ONNX, through skl2onnx."""

import math
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

import skkernel
from skkernel._data import Array, as_passed, as_samples, is_frame, take
from skkernel._model._saving import Estimator
from skkernel._model._wrappers import steps_of, unwrapped
from skkernel._pairwise._table import Table, as_cells
from skkernel.export._subclasses import check_subclasses, our_classes
from skkernel.kernels import Columns

# The most rows of X on which a graph is tried, and the most entries in them.
ROWS, ENTRIES = 200, 2**22


def _skl2onnx() -> Any:
    """skl2onnx, once it knows our estimators."""
    try:
        import skl2onnx
    except ImportError as error:
        raise ImportError(
            "ONNX needs skl2onnx, which is skkernel's optional extra 'onnx'. In a clone of"
            ' skkernel, run: pip install ".[onnx]"'
        ) from error
    from skkernel.export._converter import register

    for name in skkernel.__all__:
        register(getattr(skkernel, name))
    return skl2onnx


with suppress(ImportError):  # so that skl2onnx's own functions work from this import on
    _skl2onnx()


def to_onnx(model: Any, X: Any, **options: Any) -> Any:
    """Convert a fitted model to ONNX.

    The outputs have the values and the shapes that the model's methods return. They are "label",
    then "probabilities" if there are any, then "scores", which is `decision_function`. A regressor
    has only "prediction".

    Parameters
    ----------
    model : estimator
        A fitted estimator of skkernel, or a pipeline or search that holds one.
    X : array-like, sparse matrix or frame
        One or more samples, which set the types of the inputs. There is one dense input, "X".
        But a frame has an input for each column if it has text, or if the model chooses columns.
        A pipeline's graph is run on the first 200 samples, and refused if its results differ.
    **options
        Further arguments of ``skl2onnx.convert_sklearn``, such as `target_opset`.

    Returns
    -------
    onnx.ModelProto

    Examples
    --------
    >>> import numpy as np
    >>> from onnxruntime import InferenceSession
    >>> from skkernel import DualSVC
    >>> from skkernel.export import to_onnx
    >>> X = np.array([[0.0], [1.0], [3.0], [4.0]])
    >>> exported = to_onnx(DualSVC().fit(X, ["a", "a", "b", "b"]), X)
    >>> InferenceSession(exported.SerializeToString()).run(["label"], {"X": X})
    [array(['a', 'a', 'b', 'b'], dtype=object)]
    """
    skl2onnx = _skl2onnx()
    from skkernel.export._converter import convert_imputer, register

    check_subclasses(model)
    for estimator in our_classes(model):  # skl2onnx does not look up a subclass's parents
        register(estimator)
    if not hasattr(model := unwrapped(model), "predict"):
        raise TypeError(f"model must have predict; got {model!r}. Try skl2onnx.to_onnx.")
    steps = steps_of(model)
    if isinstance(model, Pipeline) and steps != model.steps:  # skl2onnx fails on "passthrough"
        model = Pipeline(steps)
    X = as_samples(X)
    rows = slice(max(1, min(ROWS, ENTRIES // math.prod(X.shape[1:]))))
    if is_frame(X):
        model.predict(take(X, slice(1)))  # it refuses columns that the graph would misread
        inputs = _frame_inputs(steps[0][1], Table(X), rows)
    else:
        values = _as_tensor(X[rows].toarray() if sparse.issparse(X) else as_cells(X), rows)
        if isinstance(model, Pipeline) and values.dtype not in (np.float32, object):
            values = values.astype(float)  # skl2onnx's steps would round integers to float32
        inputs = {"X": values if values.ndim > 1 else values[:, None]}
    converters = {SimpleImputer: convert_imputer} | options.pop("custom_conversion_functions", {})
    exported = skl2onnx.convert_sklearn(
        model,
        initial_types=[(name, _type(values)) for name, values in inputs.items()],
        custom_conversion_functions=converters,
        **{"name": type(steps[-1][1]).__name__} | options,
    )
    if foreign := [step for _, step in steps if not isinstance(step, Estimator)]:
        from skkernel.export._agreement import check_agreement

        check_agreement(exported, list(inputs.values()), model, as_passed(take(X, rows)), foreign)
    return exported


def _frame_inputs(first_step: Any, table: Table, rows: slice) -> dict[str, Array]:
    """Numbers get one type, and one input if they can: skl2onnx rounds the columns it joins."""
    columns = [_as_tensor(table.column(j), rows)[:, None] for j in range(len(table.names))]
    real = np.float32 if all(each.dtype in (np.float32, object) for each in columns) else np.float64
    columns = [each if each.dtype == object else each.astype(real) for each in columns]
    parts = [first_step, *first_step.get_params().values()]
    chooses = any(isinstance(part, ColumnTransformer | Columns) for part in parts)
    if chooses or any(each.dtype == object for each in columns):
        return dict(zip(map(str, table.names), columns, strict=True))
    return {"X": np.hstack(columns)}


def _as_tensor(values: Array, rows: slice) -> Array:
    """Some rows as numbers or, if any value is text, as strings. A missing one is NaN, or "nan"."""
    part = values[rows]
    if values.dtype.kind in "biuf":
        return part
    if any(isinstance(value, str) for value in values.flat):
        texts = [str(value) if isinstance(value, str | Real) else "nan" for value in part.flat]
        return np.array(texts, object).reshape(part.shape)
    numbers: list[Any] = [
        v if isinstance(v, Real | Decimal | np.bool_) else np.nan for v in part.flat
    ]
    return np.array(numbers, float).reshape(part.shape)


def _type(values: Array) -> Any:
    """skl2onnx's type for any number of samples like these."""
    from skl2onnx.common.data_types import guess_data_type

    dtype = str if values.dtype == object else values.dtype
    ((_, kind),) = guess_data_type(np.empty((1, 1), dtype))
    return type(kind)([None, *values.shape[1:]])
