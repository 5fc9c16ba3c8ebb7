"""The five estimators that replace those of `sklearn.svm`."""
