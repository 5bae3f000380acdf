"""scikit-learn estimators over hdstat's models, for `Pipeline` and `GridSearchCV`.

Each adds the intercept itself, takes complete numeric data, and keeps the model's Results, with
its summary and plots, in ``results_``. Arguments mean what they do in the model.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.covariance import EmpiricalCovariance
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

import hdstat as hd
from hdstat.core.checks import check_memory
from hdstat.core.data.labels import match_labels
from hdstat.core.data.leftovers import unnamed
from hdstat.discriminant.methods.quadro import RATIOS

__all__ = [
    "FGMMRegressor",
    "GraphicalLassoCovariance",
    "POETCovariance",
    "PenalizedClassifier",
    "PenalizedRegressor",
    "QuadroClassifier",
    "SparseLDAClassifier",
]

_INTERCEPT = "Intercept"


def _names(estimator: Any) -> list[str]:
    """Name the features so that the model takes each of them, as scikit-learn expects."""
    if not hasattr(estimator, "feature_names_in_"):
        return [f"x{j}" for j in range(estimator.n_features_in_)]
    names = list(estimator.feature_names_in_)
    reserved, taken = {_INTERCEPT, *unnamed(names)}, set(names)
    for j in (j for j, name in enumerate(names) if name in reserved):
        names[j] = f"x{j}"
        while names[j] in taken:
            names[j] += "_"
    return names


def _named(estimator: BaseEstimator, X: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X, columns=pd.Index(_names(estimator), dtype=object))


def _grouped(groups: Any) -> dict[str, np.ndarray]:
    """Return the argument that pairs `groups` with the rows by position, as scikit-learn does."""
    return {} if groups is None else {"groups": np.asarray(groups)}


class _Supervised(BaseEstimator):
    results_: Any
    _sparse: Any = False  # the sparse formats to accept

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = bool(self._sparse)
        return tags

    def _exog(self, X: np.ndarray) -> pd.DataFrame:
        frame = _named(self, X)
        frame.insert(0, _INTERCEPT, 1.0)
        return frame

    def _new(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self._exog(
            validate_data(self, X, dtype=float, reset=False, accept_sparse=self._sparse)
        )

    def _coefficients(self) -> tuple[np.ndarray, Any]:
        values = self.results_.params.reindex(self.results_.model.design.names, fill_value=0.0)
        return values.to_numpy()[1:].T, values.to_numpy()[0]


class _Regressor(RegressorMixin, _Supervised):
    def _read(self, X: Any, y: Any) -> tuple[np.ndarray, pd.DataFrame]:
        X, y = validate_data(
            self,
            X,
            y,
            dtype=float,
            y_numeric=True,
            ensure_min_samples=3,
            accept_sparse=self._sparse,
        )
        return y, self._exog(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the response.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import PenalizedRegressor
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> X, y = data.drop(columns="y"), data["y"]
        >>> PenalizedRegressor(alpha=0.2).fit(X, y).predict(X[:2]).round(1).tolist()
        [-2.1, 3.4]
        """
        new = self._new(X)
        return self.results_.predict(new).to_numpy(copy=True)


class _Classifier(ClassifierMixin, _Supervised):
    _fewest_features = 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _read(self, X: Any, y: Any) -> tuple[np.ndarray, pd.DataFrame]:
        X, y = validate_data(
            self,
            X,
            y,
            dtype=float,
            ensure_min_samples=2,
            ensure_min_features=self._fewest_features,
            accept_sparse=self._sparse,
        )
        check_classification_targets(y)
        kind = type_of_target(y, input_name="y")
        if kind != "binary" and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise hd.InputError(f"Only binary classification is supported. The target is {kind}.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes, self._exog(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of ``classes_``.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import PenalizedClassifier
        >>> data = hd.datasets.load("Golub")
        >>> X, y = data.iloc[:, 1:201], data["label"]
        >>> PenalizedClassifier(alpha=0.1).fit(X, y).predict_proba(X[:2]).round(2).tolist()
        [[0.9, 0.1], [0.83, 0.17]]
        """
        new = self._new(X)
        return self.results_.predict_proba(new).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import SparseLDAClassifier
        >>> data = hd.datasets.load("Golub")
        >>> X, y = data.iloc[:, 1:201], data["label"]
        >>> SparseLDAClassifier().fit(X, y).predict(X[:2]).tolist()
        ['ALL', 'ALL']
        """
        new = self._new(X)
        return self.classes_[self.results_.predict(new).to_numpy(dtype=int)]


class _SelectingPenalty(str):
    """A penalty's name that also equals "l1", by which `SelectFromModel` knows a sparse fit."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (str(self), "l1")

    def __ne__(self, other: object) -> bool:
        return not self == other


class _Penalized(_Supervised):
    _sparse = "csc"

    def __init__(
        self,
        penalty: str = "lasso",
        alpha: float | str = "cv",
        *,
        l1_ratio: float | None = None,
        gamma: float | None = None,
        penalty_weights: Any = None,
        column_groups: Any = None,
        rule: str = "min",
        n_folds: int = 10,
        cv: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.penalty, self.alpha, self.l1_ratio, self.gamma = penalty, alpha, l1_ratio, gamma
        self.penalty_weights, self.column_groups, self.cv = penalty_weights, column_groups, cv
        self.rule, self.n_folds, self.seed, self.n_jobs = rule, n_folds, seed, n_jobs

    @property
    def penalty(self) -> Any:
        """The penalty that was asked for."""
        given = vars(self)["penalty"]
        selects = hasattr(self, "results_") and self.results_.model.penalty.selects
        return _SelectingPenalty(given) if selects and isinstance(given, str) else given

    @penalty.setter
    def penalty(self, value: Any) -> None:
        self.__dict__["penalty"] = value

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the arguments, as they were given."""
        return super().get_params(deep) | {"penalty": vars(self)["penalty"]}

    def _exog(self, X: Any) -> Any:
        if not sparse.issparse(X):
            return super()._exog(X)
        return sparse.hstack([sparse.csc_array(np.ones((X.shape[0], 1))), X], format="csc")

    def _folds(self, y: np.ndarray, X: Any, groups: Any) -> dict[str, Any]:
        if self.cv is None or self.alpha != "cv":
            return _grouped(groups)
        splitter, folds = check_cv(self.cv, y, classifier=is_classifier(self)), np.full(len(y), -1)
        tests = [test for _, test in splitter.split(X, y, groups)]
        for fold, test in enumerate(tests):
            folds[test] = fold
        if folds.min() < 0 or sum(map(len, tests)) > len(y):
            raise hd.InputError("cv must hold out each row exactly once, as KFold does.")
        return {"folds": folds}

    def _fit(self, y: np.ndarray, X: Any, family: str, groups: Any, weights: Any) -> Any:
        given = self.get_params(deep=False)
        shape = ("penalty", "l1_ratio", "gamma", "penalty_weights", "column_groups")
        model = hd.PenalizedGLM(
            y,
            X,
            family=family,
            weights=None if weights is None else np.asarray(weights, dtype=float),
            names=[_INTERCEPT, *_names(self)] if sparse.issparse(X) else None,
            **{name: given[name] for name in shape},
        )
        options = {name: given[name] for name in ("rule", "n_folds", "seed", "n_jobs")}
        return model.fit(self.alpha, **options, **self._folds(y, X, groups))


class PenalizedRegressor(_Regressor, _Penalized):
    """`hdstat.PenalizedGLM` for a numeric response.

    X may be sparse. `cv`, a scikit-learn splitter, replaces the `n_folds` random folds.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import PenalizedRegressor
    >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
    >>> fitted = PenalizedRegressor("scad", "ric").fit(data.drop(columns="y"), data["y"])
    >>> fitted.results_.selected
    ['x1', 'x2', 'x3', 'x4', 'x5']
    """

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Set ``results_``, ``coef_`` and ``intercept_``. A group's rows stay in one fold.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import PenalizedRegressor
        >>> data = hd.datasets.simulate_endogenous(n_endogenous=0)
        >>> X, y = data.drop(columns="y"), data["y"]
        >>> PenalizedRegressor(alpha=0.2).fit(X, y).coef_[:3].round(1).tolist()
        [4.6, -3.4, 6.6]
        """
        self.results_ = self._fit(*self._read(X, y), "gaussian", groups, sample_weight)
        self.coef_, self.intercept_ = self._coefficients()
        return self


class PenalizedClassifier(_Classifier, _Penalized):
    """`hdstat.PenalizedGLM` for two classes or more, with `PenalizedRegressor`'s arguments.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import PenalizedClassifier
    >>> data = hd.datasets.load("Golub")
    >>> X, y = data.drop(columns="label"), data["label"]
    >>> PenalizedClassifier(alpha=0.1).fit(X, y).predict(X[:2]).tolist()
    ['ALL', 'ALL']
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Set ``results_``, ``classes_`` and the coefficients. A group's rows stay in one fold.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import PenalizedClassifier
        >>> data = hd.datasets.load("Golub")
        >>> X, y = data.iloc[:, 1:201], data["label"]
        >>> fitted = PenalizedClassifier(alpha=0.1).fit(X, y)
        >>> fitted.classes_.tolist(), fitted.coef_.shape
        (['ALL', 'AML'], (1, 200))
        """
        y, X = self._read(X, y)
        family = "multinomial" if len(self.classes_) > 2 else "binomial"
        self.results_ = self._fit(y, X, family, groups, sample_weight)
        coef, intercept = self._coefficients()
        self.coef_, self.intercept_ = np.atleast_2d(coef), np.atleast_1d(intercept)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of the second of two ``classes_``, or else each class's score."""
        new = self._new(X)
        return self.results_.predict(new, which="linear").to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the likeliest class.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import PenalizedClassifier
        >>> data = hd.datasets.load("Golub")
        >>> X, y = data.iloc[:, 1:201], data["label"]
        >>> PenalizedClassifier(alpha=0.1).fit(X, y).predict(X[:2]).tolist()
        ['ALL', 'ALL']
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


def _counted_rows(weights: Any, n: int, p: int) -> np.ndarray:
    """Return each row's position as many times as its weight says."""
    counts = np.asarray(weights, dtype=float)
    if counts.shape != (n,):
        raise hd.InputError(f"sample_weight must hold one number for each of the {n:,} rows.")
    whole = np.isfinite(counts) & (counts >= 0) & (counts == counts.round())
    if not (whole.all() and counts.any()):
        raise hd.InputError(
            "FGMM takes each sample_weight as a count of rows: a whole number, and not all zero. "
            "For other weights, use PenalizedRegressor."
        )
    check_memory(4 * int(counts.sum()) * p, "FGMM on rows with these counts", "Use the lasso.")
    return np.arange(n).repeat(counts.astype(int))


class FGMMRegressor(_Regressor):
    """`hdstat.FGMM`'s default search, with the columns as their own instruments.

    Its checks need dense columns, so a sparse X is made dense.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import FGMMRegressor
    >>> data = hd.datasets.simulate_endogenous()
    >>> FGMMRegressor().fit(data.drop(columns="y"), data["y"]).results_.selected
    ['x1', 'x2', 'x3', 'x4', 'x5']
    """

    _sparse = "csc"

    def _exog(self, X: Any) -> pd.DataFrame:
        if sparse.issparse(X):
            check_memory(4 * X.shape[0] * X.shape[1], "FGMM on a sparse X", "Use the lasso.")
            X = X.toarray()
        return super()._exog(X)

    def __init__(self, instrument_function: Any = None) -> None:
        self.instrument_function = instrument_function

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Set ``results_``, ``coef_`` and ``intercept_``.

        `sample_weight` counts how often each row was observed, so it must hold whole numbers.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import FGMMRegressor
        >>> data = hd.datasets.simulate_endogenous()
        >>> X, y = data.drop(columns="y"), data["y"]
        >>> FGMMRegressor().fit(X, y).coef_[:6].round(1).tolist()
        [5.0, -4.0, 7.2, -1.1, 1.5, 0.0]
        """
        y, X = self._read(X, y)
        if sample_weight is not None:
            rows = _counted_rows(sample_weight, *X.shape)
            y, X = y[rows], X.iloc[rows].reset_index(drop=True)
        self.results_ = hd.FGMM(y, X).fit(**self.get_params())
        self.coef_, self.intercept_ = self._coefficients()
        return self


class _Discriminant(_Classifier):
    _model: str
    _fewest_features = 2

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Set ``results_`` and ``classes_``. A group's rows stay in one fold.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import SparseLDAClassifier
        >>> data = hd.datasets.load("Golub")
        >>> X, y = data.iloc[:, 1:201], data["label"]
        >>> SparseLDAClassifier().fit(X, y).classes_.tolist()
        ['ALL', 'AML']
        """
        y, X = self._read(X, y)
        options = self.get_params() | _grouped(groups)
        screen, priors = options.pop("screen"), options.pop("priors")
        if isinstance(priors, dict | pd.Series):  # the model sees the classes as codes from 0
            given = dict(priors.items())
            codes = match_labels(list(given), self.classes_.tolist())
            if sorted(codes) != list(range(len(self.classes_))):
                raise hd.InputError(
                    f"priors names {list(given)}, but the classes are {self.classes_.tolist()}."
                )
            priors = dict(zip(codes.tolist(), given.values(), strict=True))
        self.results_ = getattr(hd, self._model)(y, X, screen=screen, priors=priors).fit(**options)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log odds of the second of two ``classes_``; of more, the log-probabilities."""
        new = self._new(X)
        logs = self.results_.predict_log_proba(new).to_numpy(copy=True)
        return logs if len(self.classes_) > 2 else logs[:, 1] - logs[:, 0]


class SparseLDAClassifier(_Discriminant):
    """`hdstat.SparseLDA`, for any number of classes and two features or more.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import SparseLDAClassifier
    >>> data = hd.datasets.load("Golub")
    >>> X, y = data.drop(columns="label"), data["label"]
    >>> SparseLDAClassifier().fit(X, y).predict(X[:2]).tolist()
    ['ALL', 'ALL']
    """

    _model = "SparseLDA"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = True
        return tags

    def __init__(
        self,
        tune: str = "cv",
        *,
        method: str | None = None,
        n_features: Any = None,
        size_cost: float | None = None,
        shrinkage: Any = None,
        precision_alpha: float | None = None,
        mean_alpha: float | None = None,
        screen: Any = "auto",
        priors: Any = None,
        n_folds: int = 5,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.tune, self.precision_alpha, self.mean_alpha = tune, precision_alpha, mean_alpha
        self.method, self.n_features = method, n_features
        self.size_cost, self.shrinkage = size_cost, shrinkage
        self.screen, self.priors = screen, priors
        self.n_folds, self.seed, self.n_jobs = n_folds, seed, n_jobs


class QuadroClassifier(_Discriminant):
    """`hdstat.Quadro`, for two features or more.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import QuadroClassifier
    >>> data = hd.datasets.load("Golub")
    >>> X, y = data.drop(columns="label"), data["label"]
    >>> QuadroClassifier(screen=10).fit(X, y).predict(X[:2]).tolist()
    ['ALL', 'ALL']
    """

    _model = "Quadro"

    def __init__(
        self,
        alpha: float | str = "cv",
        *,
        ratio: Any = RATIOS,
        moments: str = "sample",
        screen: Any = "auto",
        priors: Any = None,
        n_folds: int = 5,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.alpha, self.ratio, self.moments = alpha, ratio, moments
        self.screen, self.priors = screen, priors
        self.n_folds, self.seed, self.n_jobs = n_folds, seed, n_jobs


class _Covariance(EmpiricalCovariance):
    """scikit-learn's base gives `score`, `mahalanobis` and `error_norm`."""

    _model: str
    store_precision = True

    def fit(self, X: Any, y: Any = None) -> Self:
        """Set ``results_``, ``location_``, ``covariance_`` and ``precision_``; `y` is ignored.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import POETCovariance
        >>> X = hd.datasets.load("Golub").iloc[:, 1:11]
        >>> POETCovariance(n_factors=1).fit(X).precision_.shape
        (10, 10)
        """
        return self._fit(X)

    def _fit(self, X: Any, **options: Any) -> Self:
        X = validate_data(self, X, dtype=float, ensure_min_samples=2, ensure_min_features=2)
        self.results_ = getattr(hd, self._model)(_named(self, X)).fit(**self.get_params() | options)
        self.location_ = X.mean(axis=0)
        self.covariance_ = self.results_.covariance.to_numpy(copy=True)
        self.precision_ = self.results_.precision.to_numpy(copy=True)
        return self


class GraphicalLassoCovariance(_Covariance):
    """`hdstat.GraphicalLasso`.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import GraphicalLassoCovariance
    >>> X = hd.datasets.load("Golub").iloc[:, 1:11]
    >>> GraphicalLassoCovariance(alpha=0.3).fit(X).precision_.shape
    (10, 10)
    """

    _model = "GraphicalLasso"

    def __init__(
        self,
        alpha: float | str = "ebic",
        *,
        penalize_diagonal: bool = True,
        standardize: bool | None = None,
        gamma: float = 0.5,
        n_folds: int = 5,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> None:
        self.alpha, self.penalize_diagonal = alpha, penalize_diagonal
        self.standardize, self.gamma = standardize, gamma
        self.n_folds, self.seed, self.n_jobs = n_folds, seed, n_jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Set ``results_`` and the matrices. With ``alpha="cv"``, a group stays in one fold.

        Examples
        --------
        >>> import hdstat as hd
        >>> from hdstat.sklearn import GraphicalLassoCovariance
        >>> X = hd.datasets.load("Golub").iloc[:, 1:11]
        >>> GraphicalLassoCovariance(alpha=0.3).fit(X).covariance_.shape
        (10, 10)
        """
        return self._fit(X, **_grouped(groups))


class POETCovariance(_Covariance):
    """`hdstat.POET`.

    Examples
    --------
    >>> import hdstat as hd
    >>> from hdstat.sklearn import POETCovariance
    >>> X = hd.datasets.load("Golub").iloc[:, 1:101]
    >>> POETCovariance(n_factors=2).fit(X).covariance_.shape
    (100, 100)
    """

    _model = "POET"

    def __init__(
        self, n_factors: int | None = None, threshold: float | None = None, rule: str = "soft"
    ) -> None:
        self.n_factors, self.threshold, self.rule = n_factors, threshold, rule
