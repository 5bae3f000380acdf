"""What a good row earns and a bad row loses, as shares of its amount."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hdstat.reject.ledger.entries import Entries


@dataclass(frozen=True)
class Prices:
    """The `margin` and the `loss`, each a number or a column's name, and their means.

    Without a `loss`, a bad row loses all of its amount but the margin.
    """

    margin: float | str
    loss: float | str | None
    mean_margin: float
    mean_loss: float

    def of(self, entries: Entries) -> tuple[Any, Any]:
        """Return the margin and the loss, each as a number or with a value for each row."""
        margin: Any = entries.margin if isinstance(self.margin, str) else self.margin
        loss = entries.loss if isinstance(self.loss, str) else self.loss
        return margin, 1 - margin if loss is None else loss

    def gain(self, entries: Entries, bad: Any) -> Any:
        """Return what a unit of each row's amount earns, given its chance of being bad."""
        margin, loss = self.of(entries)
        return margin - bad * (margin + loss)

    @property
    def break_even(self) -> float:
        """The bad rate at which a typical row earns nothing."""
        return self.mean_margin / (self.mean_margin + self.mean_loss)

    def facts(self) -> dict[str, str]:
        """Return the lines of a summary."""
        lines = {
            "Margin": (self.margin, self.mean_margin),
            "Loss if bad": (self.loss, self.mean_loss),
        }
        return {
            label: f"{given} (mean {mean:.3g})" if isinstance(given, str) else f"{given:g}"
            for label, (given, mean) in lines.items()
            if given is not None
        }
