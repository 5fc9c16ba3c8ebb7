"""Search C and sigma in a Pipeline, on the breast cancer data that scikit-learn ships."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skkernel import DualSVC
from skkernel.kernels import Gaussian

X, y = load_breast_cancer(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

pipeline = make_pipeline(StandardScaler(), DualSVC(kernel=Gaussian()))
grid = {"dualsvc__C": [0.1, 1, 10, 100], "dualsvc__kernel__sigma": [2, 4, 8, 16]}
search = GridSearchCV(pipeline, grid).fit(X_train, y_train)

model = search.best_estimator_[-1]
print(f"Best: C={model.C}, sigma={model.kernel.sigma}, with {len(model.support_)} support vectors")
print(
    f"Accuracy: {search.best_score_:.1%} in the folds, {search.score(X_test, y_test):.1%} held out"
)
print(f"KKT violation {model.kkt_violation_[0]:.1e}, duality gap {model.duality_gap_[0]:.1e}")
