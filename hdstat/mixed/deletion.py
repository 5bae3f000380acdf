"""Refit a model without each of its terms, or without each of its groups."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.data.labels import Grouping
from hdstat.core.errors import ConvergenceWarning, InputError, listing, warn
from hdstat.core.formula.encoding import plain_encoder
from hdstat.core.progress import progress
from hdstat.mixed.fitting.subset import take_rows
from hdstat.mixed.inference.anova import fixed_terms
from hdstat.mixed.record import GroupedRecord


def drop_terms(record: GroupedRecord) -> pd.DataFrame:
    """Build the table of `drop1`."""
    full, design = record.by_criterion(reml=False), record.design
    terms = fixed_terms(design)
    rows = {"(none)": (full.n_params, full.objective)}
    for name, term in progress(terms.items(), "Dropping terms", len(terms)):
        if not any(term.variables < other.variables for other in terms.values()):
            keep = ~np.isin(np.arange(len(design.names)), term.columns)
            encoder = plain_encoder(list(compress(design.names, keep)))
            smaller = full.with_design(replace(design, X=design.X[:, keep], encoder=encoder))
            smaller.warn()
            rows[name] = smaller.n_params, smaller.objective
    table = pd.DataFrame(rows.values(), list(rows), ["n_params", "llf"])
    size, deviance = table["n_params"], table["llf"]
    df = (full.n_params - size).where(table.index != "(none)")
    ratio = (deviance - full.objective).clip(lower=0).where(df > 0)
    return table.assign(
        llf=-deviance / 2,
        aic=deviance + 2 * size,
        bic=deviance + np.log(len(design.X)) * size,
        lr=ratio,
        df=df,
        pvalue=special.chdtrc(df, ratio),
    )


def drop_groups(record: GroupedRecord, grouping: Grouping) -> pd.DataFrame:
    """Build the table of `influence`."""
    whole, failed = record.parameters, []
    found = np.full((grouping.size, len(whole)), np.nan)
    p = len(record.beta)
    for code in progress(range(grouping.size), "Leaving out groups", grouping.size):
        try:
            refit = record.with_design(take_rows(record.design, grouping.codes != code))
        except InputError:  # the other groups do not identify the model
            refit = None
        if refit and refit.converged and len(refit.beta) == p:
            others = refit.parameters
            same = others.index.equals(whole.index)
            found[code] = others if same else others.groupby(level=0).first().reindex(whole.index)
        else:
            failed.append(grouping.labels[code])
    if failed:
        warn(
            f"The model cannot be fitted without {grouping.name} {listing(failed)}; "
            "those rows are NaN.",
            ConvergenceWarning,
        )
    unit = np.sqrt(record.cov.diagonal())
    shift = (found[:, :p] - record.beta) / unit
    precision = np.linalg.pinv(record.cov / unit / unit[:, None], hermitian=True)
    distance = ((shift @ precision) * shift).sum(axis=1) / p
    head = pd.DataFrame({"n": np.bincount(grouping.codes), "cooks_d": distance}, grouping.labels)
    return pd.concat([head, pd.DataFrame(found, grouping.labels, whole.index)], axis=1)
