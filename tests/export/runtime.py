"""Running an exported model in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from scipy import sparse
from sklearn.base import is_regressor

from skkernel.export import to_onnx

METHODS = {
    "label": "predict",
    "prediction": "predict",
    "probabilities": "predict_proba",
    "scores": "decision_function",
}


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    if hasattr(X, "columns"):
        columns = [X[name].to_numpy()[:, None] for name in X.columns]
        columns = [each.astype(float) if each.dtype == int else each for each in columns]
        inputs = columns if len(session.get_inputs()) > 1 else [np.hstack(columns)]
    else:
        inputs = [X.toarray() if sparse.issparse(X) else X]
    feed = {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)}
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_agrees(model, X, atol=1e-10, exported=None):
    """Check the names, order and values of the graph's outputs against the model's methods."""
    outputs = run(exported or to_onnx(model, X), X)
    names = ["prediction"] if is_regressor(model) else ["label", "probabilities", "scores"]
    assert list(outputs) == [name for name in names if hasattr(model, METHODS[name])]
    for name, values in outputs.items():
        wanted = getattr(model, METHODS[name])(X)
        assert values.shape == wanted.shape
        if name == "label":
            assert values.tolist() == wanted.tolist()
        else:
            np.testing.assert_allclose(values, wanted, rtol=0, atol=atol)
    return outputs
