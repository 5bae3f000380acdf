"""Mixed models in the form that the marginaleffects package takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from hdstat.core.data.labels import Factor
from hdstat.core.errors import InputError
from hdstat.mixed.inference.scales import IDENTITY, TRANSFORMS
from hdstat.mixed.record import GroupedRecord


def to_marginaleffects(result: Any) -> Any:
    """Wrap a mixed model's fit for the functions of the marginaleffects package.

    Predictions are on the response's scale, for a typical group, whose random effects are zero.

    Parameters
    ----------
    result : MixedResults or MixedGLMResults
        From a formula without an offset.

    Returns
    -------
    marginaleffects.classes.ModelAbstract
        It holds the fitted rows, and can be passed to ``avg_slopes`` and the like.
    """
    record = getattr(result, "record", None)
    if not isinstance(record, GroupedRecord) or not record.design.formula or record.design.offsets:
        raise InputError(
            "to_marginaleffects takes the fit of a MixedModel or a MixedGLM, from a formula "
            "without an offset. With an offset, use emmeans."
        )
    import polars as pl
    from marginaleffects.classes import ModelAbstract, ModelVault

    design, kept, inverse = (
        record.design,
        record.kept,
        TRANSFORMS.get(record.link, IDENTITY).inverse,
    )
    columns = {design.response: pl.Series(design.y)}
    for name, column in design.predictors().items():
        if not isinstance(column, Factor):
            columns[name] = pl.Series(column, nan_to_null=True)
            continue
        labels = column.levels if column.is_boolean else list(map(str, column.levels))
        kind = pl.Boolean if column.is_boolean else pl.Enum(labels)
        columns[name] = pl.Series([*labels, None], dtype=kind)[column.codes]

    class Adapter(ModelAbstract):
        def get_vcov(self, vcov: Any = True) -> np.ndarray | None:
            if not isinstance(vcov, bool):
                raise InputError("Choose the covariance when you fit, as in fit(cov_type='cr2').")
            return self.vault.vcov if vcov else None

        def get_exog(self, newdata: Any) -> np.ndarray:
            rows = design.encode(newdata)
            return rows.spread(rows.X[:, kept])

        def get_predict(self, params: np.ndarray, newdata: Any) -> Any:
            X = newdata if isinstance(newdata, np.ndarray) else self.get_exog(newdata)
            rowid = np.arange(len(X), dtype=np.int32)
            return pl.DataFrame({"rowid": rowid, "estimate": inverse(X @ params)})

    vault = ModelVault(
        coef=result.params.to_numpy(),
        coefnames=result.params.index.to_numpy(),
        vcov=result.cov_params().to_numpy(),
        formula=design.encode,  # it would parse a string by its own rules
        modeldata=pl.DataFrame(columns),
        variable_names=list(columns),
        package="hdstat",
    )
    return Adapter(result, vault)
