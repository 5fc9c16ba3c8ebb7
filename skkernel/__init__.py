"""Fast kernel support vector machines for scikit-learn, with a proof of optimality."""

from skkernel._estimators._one_class import DualOneClassSVM
from skkernel._estimators._svc import DualNuSVC, DualSVC
from skkernel._estimators._svr import DualNuSVR, DualSVR

__all__ = ["DualNuSVC", "DualNuSVR", "DualOneClassSVM", "DualSVC", "DualSVR"]
