"""The generalised linear mixed model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hdstat.core.checks import check_choice, check_count
from hdstat.core.data.table import Table, one_source
from hdstat.core.errors import InputError
from hdstat.core.formula.design import Design, Response, array_design, formula_design
from hdstat.core.formula.variables import caller_namespace
from hdstat.core.model import Model
from hdstat.mixed.call import Call
from hdstat.mixed.fitting.inputs import RandomArrays
from hdstat.mixed.glm.densities import LINKS
from hdstat.mixed.glm.layout import GLMLayout
from hdstat.mixed.glm.record import GLMRecord
from hdstat.mixed.glm.results import MixedGLMResults
from hdstat.mixed.glm.search import LADDERS
from hdstat.mixed.glm.weights import with_trials


class MixedGLM(Model):
    r"""A generalised linear mixed model, for two classes, counts or positive values.

    .. math:: g(E[y \mid b]) = X\beta + \text{offset} + Zb, \qquad b \sim N(0, G)

    Given the random effects b, the rows are independent and follow the `family`. Without random
    terms this is a generalised linear model. Most users start at `from_formula`.

    Parameters
    ----------
    endog : vector, or a matrix of successes and failures
    exog : matrix
        The fixed effects' columns. No intercept is added.
    groups, exog_re : optional
        As in `MixedModel`.
    family, link, weights
        As in `from_formula`, with a vector in place of a column's name.

    Examples
    --------
    >>> import hdstat as hd
    >>> nails = hd.datasets.load("toenail")
    >>> model = hd.MixedGLM.from_formula(
    ...     "severe ~ treatment * time + (1 | patient)", nails, family="binomial"
    ... )
    >>> round(model.fit().llf, 2), round(model.fit(n_nodes=1).llf, 2)
    (-625.4, -627.81)
    """

    call: Call | None = None

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any = None,
        exog_re: Any = None,
        *,
        family: str = "binomial",
        link: str | None = None,
        weights: Any = None,
    ) -> None:
        link, prior = _link(family, link), one_source(weights, "weights")
        random = RandomArrays(groups, exog_re)
        columns = prior | random.columns
        design = array_design(
            endog, exog, response=_response(family, prior), columns=columns, labels=random.labels
        )
        design = replace(design, random=random.terms(design))
        self._setup(design, family, link, next(iter(prior), None))

    @classmethod
    def from_formula(
        cls,
        formula: Any,
        data: Any,
        *,
        family: str = "binomial",
        link: str | None = None,
        weights: Any = None,
    ) -> MixedGLM:
        """Build the model from an lme4-style formula.

        Parameters
        ----------
        formula : str or formulaic.Formula
            As for `MixedModel`, such as ``"y ~ x + offset(log(days)) + (1 + x | g)"``. A binomial
            response has two classes, of which the second is modelled, or is written
            ``cbind(successes, failures)``, or is a proportion whose trials are the `weights`.
        data : DataFrame
            From pandas or polars. Rows with a missing value in a used column are dropped.
        family : {"binomial", "poisson", "negative_binomial", "gamma"}
        link : {"logit", "probit", "cloglog", "log"}, optional
            The binomial family takes the first three, by default the logit. The others take the
            log.
        weights : str or vector, optional
            They multiply the rows' log-likelihoods: a weight of 2 counts a row twice within its
            groups.

        Returns
        -------
        MixedGLM

        Raises
        ------
        InputError
            If the response does not suit the family, or is constant, or is separated by some
            columns. The message names them.

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("cbpp")
        >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
        >>> hd.MixedGLM.from_formula(formula, data, link="cloglog").exog_names
        ['Intercept', 'period[T.2]', 'period[T.3]', 'period[T.4]']
        """
        call = Call(data, {"family": family, "link": link, "weights": weights})
        link, prior = _link(family, link), one_source(weights, "weights")
        design = formula_design(
            formula,
            Table(data),
            caller_namespace(),
            response=_response(family, prior),
            columns=prior,
            exclude=list(prior),
            random=True,
            offset=True,
        )
        model = cls._from_design(design, family, link, next(iter(prior), None))
        model.call = call
        return model

    def _setup(self, design: Design, family: str, link: str, weights: str | None) -> None:
        if weights and family == "binomial" and design.trials is None and not design.classes:
            design, weights = with_trials(design, weights), None
        self.design, self.family, self.link = design, family, link
        self.layout = GLMLayout(design, family, link, weights)

    @property
    def exog(self) -> np.ndarray:
        """The fixed effects' columns, less the aliased ones."""
        return self.layout.X

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self.layout.names

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones explain them exactly."""
        return self.layout.aliased

    def fit(self, n_nodes: int | str = "auto", *, max_iter: int = 200) -> MixedGLMResults:
        """Maximise the likelihood, with the random effects integrated out.

        Parameters
        ----------
        n_nodes : "auto" or int
            The nodes of adaptive Gauss-Hermite quadrature for each effect, as lme4's ``nAGQ``.
            1 is Laplace's approximation. More nodes need one grouping with one or two effects.
            For such models, "auto" adds nodes until the log-likelihood changes by under 0.001;
            for other models, it means 1.
        max_iter : int
            The most steps to take with each number of nodes.

        Returns
        -------
        MixedGLMResults

        Examples
        --------
        >>> import hdstat as hd
        >>> data = hd.datasets.load("cbpp")
        >>> formula = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
        >>> model = hd.MixedGLM.from_formula(formula, data)
        >>> model.fit().params.round(2).tolist()
        [-1.4, -0.99, -1.13, -1.58]
        >>> round(model.fit(n_nodes=1).llf, 2)  # Laplace's approximation, as in lme4
        -92.03
        """
        layout = self.layout
        if isinstance(n_nodes, str):
            check_choice("n_nodes", n_nodes, ("auto",))
        elif (n_nodes := check_count("n_nodes", n_nodes)) > 1 and layout.terms:
            if not layout.integrable:
                raise InputError(
                    "Quadrature needs one grouping with one or two effects, but the model has "
                    f"{' + '.join(term.label for term in layout.terms)}. Use n_nodes=1, which is "
                    "Laplace's approximation."
                )
            if n_nodes > (most := LADDERS[layout.space.width][-1]):
                raise InputError(f"n_nodes can be at most {most} for this model, not {n_nodes}.")
        record = GLMRecord.fit(layout, n_nodes, check_count("max_iter", max_iter))
        record.warn()
        return MixedGLMResults(self, record)


def _link(family: str, link: str | None) -> str:
    if isinstance(family, str) and family == "gaussian":
        raise InputError("For family='gaussian', use hd.MixedModel.")
    links = LINKS[check_choice("family", family, tuple(LINKS))]
    return links[0] if link is None else check_choice(f"The {family} family's link", link, links)


def _response(family: str, weights: dict[str, Any]) -> Response:
    if family != "binomial":
        return "numeric"
    return "shares" if weights else "counts"
