"""What POET's summary says."""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from hdstat.core.errors import listing
from hdstat.core.summary import SummaryTable
from hdstat.covariance.poet.record import POETRecord


def contents(record: POETRecord) -> tuple[dict[str, Any], list[SummaryTable], list[str]]:
    """Return the facts, tables and notes of the summary."""
    values, k = record.eigenvalues, record.factors.shape[1]
    share = values / values.sum()
    columns = {"eigenvalue": values, "share of variance": share, "cumulative": share.cumsum()}
    table = pd.DataFrame(columns).head(k).set_axis(pd.RangeIndex(1, k + 1, name="factor"))
    facts = {
        "Columns": len(record.varies),
        "Factors": f"{k} ({record.factor_rule})",
        "Threshold": f"{record.threshold:.3g} ({record.rule})",
        "Residual pairs kept": f"{record.density:.2%}",
        "Positive definite": "yes" if record.is_positive_definite else "NOT ASSURED",
    }
    notes = []
    if constant := list(compress(record.names, ~record.varies)):
        notes.append(f"Constant, with covariances of zero: {listing(constant)}.")
    if holed := np.count_nonzero(record.n_missing):
        worst = [record.names[j] for j in np.argsort(-record.n_missing, kind="stable")[:holed]]
        missing = record.n_missing.mean() / len(record.factors)
        notes.append(
            f"{missing:.1%} of the values are missing, most in {listing(worst)}. The estimate "
            "uses all the others."
        )
    if not record.is_positive_definite:
        notes.append("The sparse part is not positive definite. The default threshold's is.")
    formats = dict.fromkeys(["share of variance", "cumulative"], ".1%")
    tables = [SummaryTable("Factors", table, formats)] if k else []
    return facts, tables, notes
