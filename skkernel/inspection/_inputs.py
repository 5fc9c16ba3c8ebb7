"""From what users pass, to the machine inside it and to the Gram matrix of its samples."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skkernel._data import Data
from skkernel._gram import Gram
from skkernel._model import _kernel
from skkernel._model._input import is_precomputed
from skkernel._runtime._threads import Workers


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """The fitted estimator inside any pipelines and searches, and X as that one sees it."""
    check_is_fitted(model)
    if isinstance(model, FrozenEstimator):
        return unwrap(model.estimator, X)
    if isinstance(model, Pipeline):
        return unwrap(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if not hasattr(model, "cv_results_"):
        return model, X
    if not hasattr(model, "best_estimator_"):
        raise ValueError("This search has no best estimator to inspect. Fit it with refit=True.")
    return unwrap(model.best_estimator_, X)


def gram_of(
    kernel: Any, X: Data, workers: Workers, memory: float = 2**30, translate: bool = False
) -> Gram:
    """The Gram operator of checked samples. With `translate`, only distances in it are kept."""
    if not is_precomputed(kernel):
        origin = _kernel.origin_of(kernel, X, memory) if translate else None
        return _kernel.gram_of(kernel, X, origin, workers, memory)
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"For a precomputed kernel, X must be a square matrix; got {X.shape}.")
    return _kernel.stored(X, workers)
