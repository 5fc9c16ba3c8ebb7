"""Estimators: validation, classes and pairs, weights, fitted attributes and searches."""
