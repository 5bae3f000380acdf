"""The classifiers that sparse LDA and QUADRO are usually compared with.

They take the arguments of `hd.SparseLDA`, and screen, standardise and cross-validate as it does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.checks import check_flag, check_memory
from hdstat.core.errors import InputError
from hdstat.discriminant.classifier import Classifier, only_alpha_axis
from hdstat.discriminant.method_results import QuadroResults, SparseLDAResults
from hdstat.discriminant.methods import baselines, quadro, sparse_lda
from hdstat.discriminant.model import linear_screen, read_moments
from hdstat.discriminant.results import ClassifierResults


def _shares(alpha: float | str, alphas: Any) -> dict[str, list[float]]:
    return only_alpha_axis(alpha, alphas, np.geomspace(0.95, 0.005, 25).tolist(), 1)


class GLDA(Classifier):
    """LDA with the pseudo-inverse of the pooled covariance; with enough rows, plain LDA.

    It takes any number of classes. ``screen="auto"`` keeps every column.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> len(hd.discriminant.GLDA.from_formula("label ~ .", golub, screen=20).fit().selected)
    20
    """

    many_classes = True

    def fit(
        self,
        *,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ClassifierResults:
        """Fit the rule. The arguments set the cross-validation, as in `SparseLDA.fit`.

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.discriminant.GLDA.from_formula("label ~ .", golub, screen=20).fit()
        >>> len(result.selected), round(result.error, 2)
        (20, 0.29)
        """
        method = baselines.GLDAMethod(self._size(self._X.shape[1]), self._priors, {})
        return ClassifierResults(self, self._fit(method, n_folds, groups, folds, seed, n_jobs))


class FAIR(Classifier):
    """The independence rule on as many top columns as minimise a bound on its error.

    From Fan and Fan (2008). ``screen="auto"`` offers it every column.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> hd.discriminant.FAIR.from_formula("label ~ .", golub, screen=200).fit().error < 0.1
    True
    """

    def fit(
        self,
        *,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ClassifierResults:
        """Fit the rule. The arguments set the cross-validation, as in `SparseLDA.fit`.

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.discriminant.FAIR.from_formula("label ~ .", golub, screen=20).fit()
        >>> len(result.selected), round(result.error, 2)
        (20, 0.16)
        """
        method = baselines.FAIRMethod(self._size(self._X.shape[1]), self._priors, {})
        return ClassifierResults(self, self._fit(method, n_folds, groups, folds, seed, n_jobs))


class Scout(Classifier):
    """LDA with the graphical lasso's precision: `hd.SparseLDA` with ``mean_alpha=0``.

    From Witten and Tibshirani (2009).

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> hd.discriminant.Scout.from_formula("label ~ .", golub, screen=20).fit().precision.shape
    (20, 20)
    """

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> SparseLDAResults:
        """Fit the rule. `alpha` is the ``precision_alpha`` of `SparseLDA.fit`, or "cv".

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> model = hd.discriminant.Scout.from_formula("label ~ .", golub, screen=20)
        >>> result = model.fit(alpha=0.2)
        >>> len(result.selected), round(result.error, 2)
        (20, 0.11)
        """
        n = len(self._y)
        size = self._size(linear_screen(n), 16)
        axes = only_alpha_axis(alpha, alphas, sparse_lda.default_rhos(n, size))
        method = sparse_lda.ScoutMethod(size, self._priors, axes)
        return SparseLDAResults(self, self._fit(method, n_folds, groups, folds, seed, n_jobs))


class LPD(Classifier):
    """The direction b of least l1 norm for which ``S b`` is near the mean difference.

    From Cai and Liu (2011). Tuning skips bounds for which the problem is infeasible.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> len(hd.discriminant.LPD.from_formula("label ~ .", golub).fit().selected) < 38
    True
    """

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ClassifierResults:
        """Fit the rule. `alpha` is the bound as a share of the largest mean difference, or "cv".

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.discriminant.LPD.from_formula("label ~ .", golub, screen=20).fit(alpha=0.5)
        >>> len(result.selected), round(result.error, 2)
        (9, 0.13)
        """
        size = self._size(linear_screen(len(self._y)), 3)
        method = baselines.LPDMethod(size, self._priors, _shares(alpha, alphas))
        record = self._fit(method, n_folds, groups, folds, seed, n_jobs, "Raise alpha.")
        return ClassifierResults(self, record)


class ROAD(Classifier):
    """The sparse linear score of largest Rayleigh quotient: `hd.Quadro` without products.

    From Fan, Feng and Tong (2012).

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> hd.discriminant.ROAD.from_formula("label ~ .", golub).fit().interactions.empty
    True
    """

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        moments: str = "sample",
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> QuadroResults:
        """Fit the rule. Arguments are as in `Quadro.fit`.

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.discriminant.ROAD.from_formula("label ~ .", golub, screen=20).fit(alpha=0.5)
        >>> len(result.selected), round(result.error, 2)
        (14, 0.16)
        """
        n = len(self._y)
        size = self._size(linear_screen(n), 20)
        # At n - 2 terms the classes are separated, and only the ridge would bound the score.
        method = quadro.RoadMethod(
            size,
            self._priors,
            _shares(alpha, alphas),
            read_moments(moments, self._y, size),
            kurtosis=0.0,
            max_terms=n - 3,
        )
        record = self._fit(method, n_folds, groups, folds, seed, n_jobs, "Raise alpha.")
        return QuadroResults(self, record)


class SparseLogistic(Classifier):
    """Logistic regression with a lasso penalty, on the columns and perhaps all their products.

    More than two classes get the multinomial model, without products. ``screen="auto"`` keeps
    every column, or 100 if there are products.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_classes("covariance", n=200, p=20)
    >>> model = hd.discriminant.SparseLogistic.from_formula("label ~ .", data)
    >>> model.fit(products=True).interactions.empty
    False
    """

    many_classes = True

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        products: bool = False,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> ClassifierResults:
        """Fit the rule. `alpha` is a share of the least penalty that leaves no term, or "cv".

        With `products`, every square and product of the screened columns is a candidate too.

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> model = hd.discriminant.SparseLogistic.from_formula("label ~ .", golub, screen=20)
        >>> result = model.fit(alpha=0.3)
        >>> len(result.selected), round(result.error, 2)
        (10, 0.21)
        """
        size = self._size(100 if check_flag("products", products) else self._X.shape[1])
        if products and len(self.priors) > 2:
            raise InputError("products=True takes two classes. Write the terms in the formula.")
        check_memory(
            products * 1.5 * len(self._y) * size**2,
            f"A table of all products of {size:,} columns",
            "Use a smaller screen=, or hd.Quadro, which never forms them.",
        )
        method = baselines.LogisticMethod(size, self._priors, _shares(alpha, alphas), products)
        record = self._fit(method, n_folds, groups, folds, seed, n_jobs, "Raise alpha.")
        return ClassifierResults(self, record)
