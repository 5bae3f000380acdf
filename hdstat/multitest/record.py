"""What a fit of many tests found."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.false_discovery import null_proportion, qvalues
from hdstat.core.results import FitRecord
from hdstat.multitest.factors.regression import FeatureMatrix
from hdstat.multitest.inference import tables
from hdstat.multitest.inference.adjustment import Adjustment
from hdstat.multitest.inference.proportion import false_discoveries, local_fdr
from hdstat.multitest.inference.statistics import ALTERNATIVES
from hdstat.multitest.linear_models import ManyResponses
from hdstat.multitest.options import PFAOptions
from hdstat.multitest.outcome import Outcome
from hdstat.multitest.z_statistics import ZStatistics


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PFARecord(FitRecord):
    """The data, the options and the tests. Arrays cover the features that were tested."""

    source: ManyResponses | ZStatistics
    options: PFAOptions
    outcome: Outcome

    @classmethod
    def of(
        cls,
        source: ManyResponses | ZStatistics,
        options: PFAOptions,
        earlier: Outcome | None = None,
    ) -> PFARecord:
        """Run the tests, reusing the factors of an `earlier` fit. Warn if they did not converge."""
        outcome = source.fit(options, earlier)
        ending = outcome.adjustment.record
        ending.warn()
        return cls(**vars(ending), source=source, options=options, outcome=outcome)

    @property
    def tests(self) -> Adjustment[Any]:
        """The statistics, with and without the factors."""
        return self.outcome.adjustment

    @property
    def features(self) -> FeatureMatrix | None:
        """The raw data, if there are any."""
        return self.source.features if isinstance(self.source, ManyResponses) else None

    @property
    def test(self) -> str:
        """The name of the test that is reported."""
        if self.tests.choice is None or self.n_removed:
            return "factor-adjusted"
        return "moderated" if self.tests.corrections["prior_df"] else "unmoderated"

    @property
    def hypotheses(self) -> list[str]:
        """The names of the contrast's hypotheses."""
        return self.outcome.contrast.names if self.outcome.contrast else []

    @property
    def n_removed(self) -> int:
        """How many factors the adjusted tests are free of."""
        removed = self.tests.n_removed
        return self.tests.loadings.shape[1] if removed is None else removed

    @cached_property
    def pvalues(self) -> np.ndarray:
        """The p-values of the test that is reported."""
        return self.tests.adjusted.pvalues(self.options.alternative)

    @cached_property
    def qvalues(self) -> np.ndarray:
        """The q-values of the test that is reported."""
        return self._qvalues_of(self.pvalues)

    def _qvalues_of(self, pvalues: np.ndarray) -> np.ndarray:
        return qvalues(pvalues, self.options.fdr_method)

    @property
    def pi0(self) -> float:
        """Storey's estimate of the share of null features.

        P-values that all stop well short of 1 mean either that nearly every feature changed, or
        that the features are highly correlated. So in that case only the Benjamini-Hochberg
        discoveries count as changed here, and q-values and the FDP assume a share of 1.
        """
        p = self.pvalues[~np.isnan(self.pvalues)]
        undiscovered = np.count_nonzero(qvalues(p) > 0.05) / max(len(p), 1)
        return min(null_proportion(p), max(null_proportion(p, n_tests=len(p)), float(undiscovered)))

    @cached_property
    def unadjusted_pvalues(self) -> np.ndarray:
        """The ordinary p-values."""
        return self.tests.unadjusted.pvalues(self.options.alternative)

    @cached_property
    def unadjusted_qvalues(self) -> np.ndarray:
        """The q-values of the ordinary tests."""
        return self._qvalues_of(self.unadjusted_pvalues)

    @property
    def null_spread(self) -> float:
        """The spread of the factor-adjusted statistics, over what null ones would have."""
        if self.tests.choice:
            return float(np.sqrt(self.tests.choice.spread))
        sizes = pd.Series(self.tests.adjusted.values).dropna().abs()
        return float(sizes.median() / special.ndtri(0.75))

    @cached_property
    def rival_qvalues(self) -> np.ndarray:
        """The q-values of the test that the default for raw data did not choose."""
        choice = self.tests.choice
        if choice is None:
            return self.unadjusted_qvalues
        rival = choice.moderated if self.n_removed else choice.factor_adjusted
        return self._qvalues_of(rival.pvalues(self.options.alternative))

    @property
    def keeps_factors(self) -> bool:
        """Whether the default for raw data removed no factor. The FDP is then Storey's."""
        return self.tests.choice is not None and not self.n_removed

    @cached_property
    def _chances_of_null(self) -> np.ndarray:
        two_sided = self.options.alternative == "two-sided"
        p = self.pvalues if two_sided else 2 * np.minimum(self.pvalues, 1 - self.pvalues)
        return local_fdr(p, null_proportion(p))

    @property
    def left_out(self) -> pd.Series:
        """The features that were not tested, each with the reason."""
        reasons = self.outcome.reasons
        marks = np.array(list(reasons.values()))
        where = np.flatnonzero(marks.any(axis=0))
        text = np.array(list(reasons))[marks[:, where].argmax(axis=0)]
        return pd.Series(text, self.source.names[where], name="reason")

    def columns(self, which: np.ndarray, alpha: float) -> dict[str, np.ndarray]:
        """Describe both tests of the features at the positions `which`."""
        tests, names = self.tests, self.hypotheses
        after = tables.columns(tests.adjusted, which, self.pvalues, self.qvalues, names, alpha)
        evidence = self.unadjusted_pvalues, self.unadjusted_qvalues
        before = tables.columns(tests.unadjusted, which, *evidence, names)
        return after | {f"unadjusted_{name}": values for name, values in before.items()}

    def order(self, among: np.ndarray) -> np.ndarray:
        """Sort positions by evidence. Sizes break the ties of p-values that underflow."""
        return among[np.lexsort((-np.abs(self.tests.adjusted.values[among]), self.pvalues[among]))]

    def ranked(self, among: np.ndarray, count: int | None = None) -> pd.DataFrame:
        """Tabulate the strongest `count` of the features at the positions `among`."""
        which = self.order(among)[:count]
        return self.table(self.columns(which, 0.05), self.tests.tested[which])

    def table(self, columns: dict[str, np.ndarray], at: np.ndarray | slice) -> pd.DataFrame:
        """Label columns that describe the user's features `at`, and put their annotations first."""
        own = {}
        if self.features is not None and self.features.annotations is not None:
            for name, column in self.features.annotations.items():
                taken = name in columns or name in ("term", "statistic", "unadjusted_statistic")
                own[f"annotation_{name}" if taken else name] = column.array[at].copy()
        return pd.DataFrame(own | columns, self.source.names[at], copy=False)

    def top(self, n: int) -> pd.DataFrame:
        """Tabulate the `n` strongest features."""
        p, last = self.pvalues, min(n, len(self.pvalues)) - 1
        return self.ranked(np.flatnonzero(~(p > np.partition(p, last)[last])), n)

    def fdp(self, levels: np.ndarray, pi0: float | None = None, step: int = 1) -> pd.DataFrame:
        """Tabulate `false_discoveries` at thresholds on the ordinary p-values."""
        p = self.unadjusted_pvalues
        pi0 = null_proportion(p) if pi0 is None else pi0
        side, tests = self.options.alternative, self.tests
        expected = len(p) * pi0 * levels
        if not self.keeps_factors:
            null = self._chances_of_null if tests.choice else np.ones(len(p))
            tails, df = levels / len(ALTERNATIVES[side]), tests.unadjusted.df
            expected = tests.null_law.expected_rejections(tails, df, side, null, step)
            if tests.choice:
                # Average two estimates. `expected` ignores which features were rejected, and is
                # noisy when few are. `seen` sums the rejected features' probabilities of being
                # null, and is too low when the true effects are correlated with the loadings.
                seen = np.array([null @ (p <= level) for level in levels])
                most = np.searchsorted(np.sort(p), levels, side="right")
                expected = (np.minimum(expected, most) + seen) / 2
        columns = false_discoveries(expected, p, levels, side, pi0)
        return pd.DataFrame(columns, pd.Index(levels, name="threshold"))
