"""The base of every model."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from hdstat.core.formula.design import Design


class Model:
    """A model holds checked data and never changes; `fit` returns a new Results.

    A subclass's ``__init__`` builds a design from arrays and its ``from_formula`` builds one
    from a formula. Both hand it to `_setup`, where the subclass checks what is its own.

    Attributes
    ----------
    design : Design
    """

    design: Design

    def _setup(self, design: Design, *args: Any, **kwargs: Any) -> None:
        self.design = design

    @classmethod
    def _from_design(cls, design: Design, *args: Any, **kwargs: Any) -> Self:
        model = object.__new__(cls)
        model._setup(design, *args, **kwargs)
        return model

    @property
    def endog(self) -> np.ndarray:
        """The response in the complete rows."""
        return self.design.y

    @property
    def exog(self) -> np.ndarray:
        """The design matrix of the complete rows."""
        return self.design.X

    @property
    def endog_names(self) -> str:
        """The response's name."""
        return self.design.response

    @property
    def exog_names(self) -> list[str]:
        """The names of the columns of `exog`."""
        return self.design.names

    @property
    def formula(self) -> str | None:
        """The formula, or None for a model that was built from arrays."""
        return self.design.formula

    def __repr__(self) -> str:
        shape = f"{self.design.X.shape[0]:,} rows, {len(self.exog_names):,} columns"
        return f"<{type(self).__name__}: {self.formula or self.endog_names:.80}; {shape}>"
