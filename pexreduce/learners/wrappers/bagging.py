"""Bagging that keeps the exposure."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from pexreduce.core.types import FloatArray, IntArray


class SubjectBagging(BaggingRegressor):  # type: ignore[misc]
    """`BaggingRegressor` with the same settings, but drawing subjects, whose rows keep their weights.

    scikit-learn draws rows by their weight and then forgets it. An event in a short row is seldom drawn, and has a
    huge rate when it is.
    """

    def fit(self, X: Any, y: FloatArray, sample_weight: FloatArray, subject: IntArray) -> Self:
        """Fit each estimator with the weights multiplied by how often their subject was drawn."""
        random = check_random_state(self.random_state)
        X, subject = np.asarray(X), pd.factorize(subject)[0]
        n_subjects, self.n_features_in_ = subject.max() + 1, X.shape[1]

        def draw(total: int, size: float, replace: bool) -> IntArray:
            count = max(int(size * total), 1) if isinstance(size, float) else int(size)
            drawn: IntArray = random.choice(total, count if replace else min(count, total), replace=replace)
            return drawn

        def fit_one(estimator: Any, subjects: IntArray, features: IntArray) -> Any:
            weight = sample_weight * np.bincount(subjects, minlength=n_subjects)[subject]
            rows = np.flatnonzero(weight)
            return estimator.fit(X[np.ix_(rows, features)], y[rows], sample_weight=weight[rows])

        self.estimators_features_ = [
            np.sort(draw(X.shape[1], self.max_features, self.bootstrap_features)) for _ in range(self.n_estimators)
        ]
        seeds = [name for name in self.estimator.get_params() if name.endswith("random_state")]
        self.estimators_ = Parallel(self.n_jobs, prefer="threads")(
            delayed(fit_one)(
                clone(self.estimator).set_params(**dict.fromkeys(seeds, random.randint(2**31 - 1))),
                draw(n_subjects, self.max_samples or 1.0, self.bootstrap),
                features,
            )
            for features in self.estimators_features_
        )
        return self

    def predict(self, X: Any) -> FloatArray:
        """Average the estimators' rates."""
        X, members = np.asarray(X), zip(self.estimators_, self.estimators_features_, strict=True)
        total = sum(estimator.predict(X[:, features]) for estimator, features in members)
        return np.asarray(total / len(self.estimators_), dtype=float)
