"""Sparse LDA and QUADRO."""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count, check_flag, check_number
from hdstat.core.errors import InputError, listing
from hdstat.covariance.robust.moments import warn_if_few
from hdstat.covariance.robust.projection import METHODS
from hdstat.discriminant.classifier import Classifier, alpha_axis, axis, only_alpha_axis
from hdstat.discriminant.method_results import QuadroResults, SparseLDAResults
from hdstat.discriminant.methods import quadro, signature, sparse_lda
from hdstat.discriminant.methods.rules import Method


def linear_screen(n: int, n_classes: int = 2) -> int:
    """Return how many columns a linear rule with a covariance keeps under ``screen="auto"``."""
    return min(max(100 * n_classes, n // 2), 500)


class SparseLDA(Classifier):
    """Linear discriminant analysis on a short list of columns, for any number of classes.

    Columns are screened and standardised. A forward selection then adds, one at a time, the column
    that best separates the classes that are still close, and cross-validation decides where to
    stop. The covariance is shrunk towards a diagonal, or estimated by the graphical lasso. Zhang's
    (2015) rule for two classes is an option of `fit`. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector
        Each row's class.
    exog : matrix
        It needs no constant column.
    screen, priors, groups : optional
        As in `from_formula`. "auto" keeps 100 columns for each class, or n / 2 if that is more,
        up to 500.

    Examples
    --------
    >>> import hdstat as hd
    >>> khan = hd.datasets.load("khan")
    >>> result = hd.SparseLDA.from_formula("label ~ .", khan).fit(n_features=12)
    >>> len(result.selected), result.params.columns.tolist()
    (12, ['BL', 'EWS', 'NB', 'RMS'])
    """

    many_classes = True

    def fit(
        self,
        tune: str = "cv",
        *,
        method: str | None = None,
        n_features: Any = None,
        size_cost: float | None = None,
        shrinkage: Any = None,
        graph_alpha: Any = None,
        shift_alpha: Any = None,
        precision_alpha: float | None = None,
        mean_alpha: float | None = None,
        precision_alphas: Any = None,
        mean_alphas: Any = None,
        penalize_diagonal: bool | None = None,
        gamma: Any = None,
        max_iter: int | None = None,
        n_folds: int = 5,
        groups: Any = None,
        folds: Any = None,
        seed: int = 0,
        n_jobs: int = 1,
    ) -> SparseLDAResults:
        """Choose the columns and fit the rule.

        Parameters
        ----------
        tune : {"cv", "ebic"}
            Cross-validation, or the least EBIC. Only the alternation has EBIC, which classifies
            worse when the signal is weak.
        method : {"forward", "alternating"}, optional
            Forward selection, or Zhang's (2015) alternation between a sparse precision and a
            sparse mean difference, which takes two classes and tends to use every screened column.
            The default is "forward", unless an argument of the alternation is given.
        n_features : int or sequence of int, optional
            How many columns the rule uses, or the numbers to choose from.
        size_cost : float, optional
            What tuning charges for a column, in misclassified rows: by default 0.005. Raise it
            for a shorter list.
        shrinkage : float or sequence, optional
            How far the covariance is shrunk towards a multiple of the identity, from 0 to 1.
        graph_alpha, shift_alpha : float or sequence, optional
            The penalty of a graphical lasso that takes the place of `shrinkage`, and with it the
            penalty on the class means, as a share of the least that makes them all equal.
        precision_alpha : float, optional
            For the alternation: the precision's penalty, as in `GraphicalLasso`.
        mean_alpha : float, optional
            For the alternation: the mean difference's, as a share of the least that makes it zero.
        precision_alphas, mean_alphas : sequence of float, optional
            The values of those two to choose from.
        penalize_diagonal : bool, optional
            For the alternation; True by default.
        gamma : float or pair, optional
            EBIC's weights on the number of supports of the mean difference, and of graphs. Both
            are 0.5 by default.
        max_iter : int, optional
            The most rounds of the final alternation; 1,000 by default.
        n_folds, seed, n_jobs : int
            For tuning, for the probabilities and for the error estimate.
        groups, folds : vector, optional
            Rows that must stay in one fold, or each row's fold outright.

        Returns
        -------
        SparseLDAResults

        Examples
        --------
        >>> import hdstat as hd
        >>> golub = hd.datasets.load("Golub").iloc[:, :201]
        >>> result = hd.SparseLDA.from_formula("label ~ .", golub, screen=20).fit(n_features=3)
        >>> result.selected
        ['D26308_at', 'D10495_at', 'D14874_at']
        """
        by = check_choice("tune", tune, ("cv", "ebic"))
        forward = _given(
            n_features=n_features,
            size_cost=size_cost,
            shrinkage=shrinkage,
            graph_alpha=graph_alpha,
            shift_alpha=shift_alpha,
        )
        alternating = _given(
            precision_alpha=precision_alpha,
            mean_alpha=mean_alpha,
            precision_alphas=precision_alphas,
            mean_alphas=mean_alphas,
            penalize_diagonal=penalize_diagonal,
            gamma=gamma,
            max_iter=max_iter,
        )
        asking = {"forward": [*forward], "alternating": [*alternating, *["tune"] * (by == "ebic")]}
        if method is not None:
            asking[check_choice("method", method, asking)].append("method")
        if all(asking.values()):
            raise InputError(
                f"Give either the forward selection's {listing(asking['forward'])}, or the "
                f"alternation's {listing(asking['alternating'])}."
            )
        if asking["alternating"]:
            rules = self._alternating(**alternating)
            remedy = "The precision absorbed the mean difference; lower mean_alpha."
        else:
            rules, remedy = self._forward(**forward), "The classes have the same means."
        record = self._fit(rules, n_folds, groups, folds, seed, n_jobs, remedy, by)
        return SparseLDAResults(self, record)

    def _forward(
        self,
        n_features: Any = None,
        size_cost: float = signature.SIZE_COST,
        shrinkage: Any = None,
        graph_alpha: Any = None,
        shift_alpha: Any = None,
    ) -> Method:
        n, p = self._X.shape
        asked = [] if n_features is None else np.ravel(np.array(n_features, dtype=object)).tolist()
        sizes = sorted({check_count("n_features", size) for size in asked})
        width = self._size(max([linear_screen(n, len(self.priors)), *sizes]), 16)
        if n_features is not None and not (sizes and sizes[-1] <= width):
            remedy = " Raise screen=." * (width < p)
            raise InputError(f"n_features must be from 1 to {width:,} columns.{remedy}")
        shrinkages = [] if shrinkage is None else axis("shrinkage", shrinkage, 1)
        rhos = [] if graph_alpha is None else axis("graph_alpha", graph_alpha)
        if shift_alpha is not None and not rhos:
            raise InputError("shift_alpha needs a graph. Give graph_alpha with it.")
        if not (shrinkages or rhos):
            shrinkages = signature.default_shrinkages(n, width)
            rhos = signature.default_graph_alphas(n, width, p)
        shifts = signature.SHIFT_ALPHAS if shift_alpha is None else shift_alpha
        shifts = axis("shift_alpha", shifts, 1, from_zero=True)
        estimators = [signature.Estimator(share) for share in shrinkages]
        estimators += [signature.Estimator(0.0, rho, shift) for rho in rhos for shift in shifts]
        axes = {
            "estimator": list(range(len(estimators))),
            "n_features": sizes or signature.default_sizes(min(width, linear_screen(n))),
        }
        cost = check_number("size_cost", size_cost, 0)
        return signature.SignatureMethod(width, self._priors, axes, estimators, cost)

    def _alternating(
        self,
        precision_alpha: float | None = None,
        mean_alpha: float | None = None,
        precision_alphas: Any = None,
        mean_alphas: Any = None,
        penalize_diagonal: bool = True,
        gamma: Any = 0.5,
        max_iter: int = 1000,
    ) -> Method:
        if len(self.priors) > 2:
            raise InputError(
                f"The alternation takes two classes, but {self.design.response!r} holds "
                f"{listing(self.design.classes)}. Call fit() without its arguments."
            )
        n = len(self._y)
        size = self._size(linear_screen(n), 16)
        if np.shape(gamma) not in ((), (2,)):
            raise InputError(f"gamma must be a number or a pair of numbers, not {gamma!r:.60}.")
        first, second = (check_number("gamma", g, 0) for g in np.broadcast_to(gamma, 2).tolist())
        rhos, shares = sparse_lda.default_rhos(n, size), sparse_lda.MEAN_ALPHAS
        axes = alpha_axis("precision_alpha", precision_alpha, precision_alphas, rhos)
        axes |= alpha_axis("mean_alpha", mean_alpha, mean_alphas, shares, 1, from_zero=True)
        return sparse_lda.SparseLDAMethod(
            size,
            self._priors,
            axes,
            check_flag("penalize_diagonal", penalize_diagonal),
            (first, second),
            check_count("max_iter", max_iter),
        )


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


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

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.simulate_classes("covariance", n=200, p=20)
        >>> result = hd.Quadro.from_formula("label ~ .", data).fit(0.5, ratio=1, diagonal_weight=1)
        >>> result.interactions.index[:3].tolist(), round(result.error, 2)
        (['x19^2', 'x17^2', 'x3^2'], 0.29)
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
            self._priors,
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
