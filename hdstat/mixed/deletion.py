"""Refit a model without each of its terms, or without each of its groups."""

from __future__ import annotations

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from hdstat.core.data.labels import Grouping
from hdstat.core.errors import ConvergenceWarning, InputError, listing, warn
from hdstat.core.formula.design import Design
from hdstat.core.formula.encoding import plain_encoder
from hdstat.core.formula.variables import Variable
from hdstat.core.progress import progress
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


def take_rows(design: Design, rows: np.ndarray) -> Design:
    """Take rows, by mask or position. Transforms such as splines stay as they were learnt."""
    sample, index = design.sample, design.index[rows]
    complete = np.ones(len(index), dtype=bool)
    columns = {name: column[rows] for name, column in sample.columns.items()}
    labels = {name: factor[rows].compact() for name, factor in sample.labels.items()}
    random = []
    for t, term in enumerate(design.random):
        Z = term.encoder.fitted_matrix(sample)[rows]
        keys = [f"(random {t} {name})" for name in term.names]
        columns |= zip(keys, Z.T, strict=True)
        grouping = Grouping({name: labels[name] for name in term.grouping.parts})
        random.append(replace(term, encoder=plain_encoder(keys), grouping=grouping))
    return replace(
        design,
        y=design.y[rows],
        X=np.asfortranarray(design.X[rows]),
        sample=replace(sample, complete=complete, columns=columns, labels=labels),
        source_index=index,
        random=random,
        offsets=[Variable(offset.label, offset.value[rows]) for offset in design.offsets],
    )
