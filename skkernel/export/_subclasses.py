"""Users' subclasses of our estimators, which can be exported if they predict as ours do."""

from typing import Any

from sklearn.base import BaseEstimator

from skkernel._model._saving import Estimator
from skkernel._model._wrappers import steps_of

METHODS = "predict", "predict_proba", "decision_function"


def our_classes(model: Any) -> set[type]:
    """The classes in a fitted model that are, or derive from, skkernel's machines and searches."""
    outer = [model, *(step for _, step in steps_of(model))]
    inner = [each.get_params().values() for each in outer if isinstance(each, BaseEstimator)]
    return {type(p) for parts in (outer, *inner) for p in parts if isinstance(p, Estimator)}


def check_subclasses(model: Any) -> None:
    """Raise a ValueError if a subclass has its own way to predict, which a file would lack."""
    for kind in our_classes(model):
        for method in METHODS:
            owner = next((base for base in kind.__mro__ if method in vars(base)), None)
            if owner and owner.__module__.partition(".")[0] != "skkernel":
                raise ValueError(
                    f"Cannot export {kind.__name__}, since it has its own {method}. Fit and export"
                    " the estimator that it derives from."
                )
