"""Sparse LDA and QUADRO."""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.errors import InputError
from hdstat.covariance.robust.moments import warn_if_few
from hdstat.covariance.robust.projection import METHODS
from hdstat.discriminant.classifier import Classifier, alpha_axis, axis, only_alpha_axis
from hdstat.discriminant.method_results import QuadroResults, SparseLDAResults
from hdstat.discriminant.methods import quadro, sparse_lda


def linear_screen(n: int) -> int:
    """Return how many columns a linear rule with a covariance keeps under ``screen="auto"``."""
    return min(max(200, n // 2), 500)


class SparseLDA(Classifier):
    r"""Linear discriminant analysis with a sparse precision and a sparse mean difference.

    .. math:: \min_{C, \delta} \; -\log\det C + \mathrm{tr}(C S_\delta) + \rho |C|_1
              + \lambda |\delta|_1

    The class means lie :math:`\pm\delta` from their midpoint, and :math:`S_\delta` is the mean
    outer product of the residuals from them (Zhang 2015, chapter 2). `precision_alpha` is
    :math:`\rho`, and `mean_alpha` sets :math:`\lambda`. Columns are screened by Welch's t and
    standardised first. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
        Two classes.
    exog : matrix
        It needs no constant column.
    screen, priors, groups : optional
        As in `from_formula`. "auto" keeps 200 columns, or with many rows n / 2, up to 500.

    Examples
    --------
    >>> import hdstat as hd
    >>> golub = hd.datasets.load("Golub")
    >>> result = hd.SparseLDA.from_formula("label ~ .", golub, screen=30).fit()
    >>> result.predict(golub.iloc[[0, -1]]).tolist()
    ['ALL', 'AML']
    """

    def fit(
        self,
        tune: str = "cv",
        *,
        precision_alpha: float | None = None,
        mean_alpha: float | None = None,
        precision_alphas: Any = None,
        mean_alphas: Any = None,
        penalize_diagonal: bool = True,
        gamma: Any = 0.5,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
        max_iter: int = 1000,
    ) -> SparseLDAResults:
        """Choose the penalties and fit the rule.

        Parameters
        ----------
        tune : {"cv", "ebic"}
            The least cross-validated error, with ties broken by deviance, or the least EBIC,
            which is quicker but classifies worse when the signal is weak.
        precision_alpha : float, optional
            The strength of the precision's penalty, as in `GraphicalLasso`. By default it is tuned.
        mean_alpha : float, optional
            That of the mean difference's, as a share of the least that makes it zero.
        precision_alphas, mean_alphas : sequence of float, optional
            The values to choose from.
        penalize_diagonal : bool
        gamma : float or pair
            EBIC's weights on the number of supports of the mean difference, and of graphs.
        n_folds, seed, n_jobs : int
            For tuning and for the error estimate.
        groups, folds : vector, optional
            Rows that must stay in one fold, or each row's fold outright.
        max_iter : int
            The most rounds of the final fit.

        Returns
        -------
        SparseLDAResults
        """
        n = len(self._y)
        size = self._size(linear_screen(n), 16)
        if np.shape(gamma) not in ((), (2,)):
            raise InputError(f"gamma must be a number or a pair of numbers, not {gamma!r:.60}.")
        first, second = (check_number("gamma", g, 0) for g in np.broadcast_to(gamma, 2).tolist())
        rhos, shares = sparse_lda.default_rhos(n, size), sparse_lda.MEAN_ALPHAS
        axes = alpha_axis("precision_alpha", precision_alpha, precision_alphas, rhos)
        axes |= alpha_axis("mean_alpha", mean_alpha, mean_alphas, shares, 1, from_zero=True)
        method = sparse_lda.SparseLDAMethod(
            size,
            self._prior,
            axes,
            check_flag("penalize_diagonal", penalize_diagonal),
            (first, second),
            check_count("max_iter", max_iter),
        )
        by = check_choice("tune", tune, ("cv", "ebic"))
        remedy = "The precision absorbed the mean difference; lower mean_alpha."
        record = self._fit(method, n_folds, groups, folds, seed, n_jobs, remedy, by)
        return SparseLDAResults(self, record)


class Quadro(Classifier):
    r"""The sparse quadratic rule of largest Rayleigh quotient.

    .. math:: \min_{\Omega, \delta} \; V + \lambda_1 |\Omega|_1 + \lambda_2 |\delta|_1
              \quad \text{subject to} \quad D = 1

    D is the gap between the class means of the score :math:`x'\Omega x - 2\delta'x`, and V its
    pooled variance if the classes are elliptical (Fan, Ke, Liu and Xia 2015). It finds classes
    that differ in covariance. Columns are screened on means and spreads, and standardised.

    Parameters
    ----------
    endog : vector
        Two classes.
    exog : matrix
        It needs no constant column, squares or products.
    screen, priors, groups : optional
        As in `from_formula`. "auto" keeps 300 columns.

    Examples
    --------
    >>> import hdstat as hd
    >>> data = hd.datasets.simulate_classes("covariance", n=200, p=20)  # equal means
    >>> result = hd.Quadro.from_formula("label ~ .", data).fit()
    >>> new = hd.datasets.simulate_classes("covariance", n=2000, p=20, seed=1)
    >>> bool((result.predict(new) == new["label"]).mean() > 0.75)
    True
    """

    def fit(
        self,
        alpha: float | str = "cv",
        *,
        alphas: Any = None,
        ratio: Any = quadro.RATIOS,
        diagonal_weight: Any = quadro.DIAGONAL_WEIGHTS,
        moments: str = "sample",
        projection: str = "clip",
        kurtosis: float | str = "marginal",
        max_terms: int | None = None,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> QuadroResults:
        """Choose the penalties by cross-validated error, and fit the rule.

        Parameters
        ----------
        alpha : float or "cv"
            The penalty's strength, as a share of the least that leaves no term.
        alphas : sequence of float, optional
            The shares to choose from.
        ratio : float or sequence
            The penalty of a product over that of a linear term, or the values to choose from.
        diagonal_weight : float or sequence
            The penalty of a square over that of a product.
        moments : {"sample", "robust"}
            "robust" uses Catoni's means and variances and Kendall's tau.
        projection : {"clip", "sup"}
            How robust correlations are made positive semidefinite.
        kurtosis : float, "marginal" or "clime"
            The classes' kurtosis parameter: 0 if normal, ``2 / (df - 4)`` for Student's t. It is
            estimated from single columns, or from Mahalanobis distances under CLIME.
        max_terms : int, optional
            A path ends when it has more terms: by default 200, or n / 2 up to 1,000.
        n_folds, seed, n_jobs : int
            For tuning and for the error estimate.
        groups, folds : vector, optional
            Rows that must stay in one fold, or each row's fold outright.

        Returns
        -------
        QuadroResults
        """
        n, size = len(self._y), self._size(300, 20)
        if isinstance(kurtosis, str):
            check_choice("kurtosis", kurtosis, quadro.KURTOSIS)
        else:
            kurtosis = check_number("kurtosis", kurtosis, 0)
        axes = {
            "ratio": axis("ratio", ratio),
            "diagonal_weight": axis("diagonal_weight", diagonal_weight),
            **only_alpha_axis(alpha, alphas, quadro.default_alphas(n), 1),
        }
        method = quadro.QuadroMethod(
            size,
            self._prior,
            axes,
            read_moments(moments, self._y, size),
            check_choice("projection", projection, METHODS),
            kurtosis,
            min(max(200, n // 2), 1000)
            if max_terms is None
            else check_count("max_terms", max_terms),
        )
        remedy = "Raise alpha or max_terms."
        record = self._fit(method, n_folds, groups, folds, seed, n_jobs, remedy)
        return QuadroResults(self, record)


def read_moments(moments: str, y: np.ndarray, size: int) -> str:
    """Check the choice of moments, and warn if a class is too small for robust ones."""
    if check_choice("moments", moments, ("sample", "robust")) == "robust":
        warn_if_few(int(np.bincount(y).min()), size)
    return moments
