"""Cross-validation by account: each fold is decided by a policy that was fitted without it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hdstat.core.resampling import run_tasks
from hdstat.reject.fitting import rule
from hdstat.reject.fitting.batch import Batch
from hdstat.reject.fitting.logistic import OneClassError
from hdstat.reject.fitting.methods import FittingTask
from hdstat.reject.fitting.training import TrainingSet
from hdstat.reject.ledger.calibration import Calibration
from hdstat.reject.ledger.entries import Entries, draw
from hdstat.reject.ledger.evaluation import Evaluation
from hdstat.reject.ledger.judge import Decisions
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger.prices import Prices


@dataclass(frozen=True)
class LedgerFold:
    """A `sample` with its `held` rows held out. The ``woe()`` `tables` omit those rows."""

    training: TrainingSet
    sample: Batch
    held: np.ndarray
    tables: list[np.ndarray]
    seed: int

    @cached_property
    def train(self) -> FittingTask:
        """The rows to learn from."""
        return self.training.task_of(self.sample.take(~self.held))

    @cached_property
    def test(self) -> FittingTask:
        """The rows to decide. A cut-off may look at their features, but not at their outcomes."""
        return self.training.task_of(self.sample.take(self.held))


# A learner fits one fold, and returns an object with a `reject` method like that of `Policy`.
Learner = Callable[[LedgerFold], Any]


@dataclass(frozen=True)
class Splitter:
    """Assigns a training set's accounts, or its `groups`, to folds at random."""

    training: TrainingSet
    n_folds: int
    max_rows: int
    seed: int = 0
    groups: np.ndarray | None = None

    def folds_of(self, key: np.ndarray) -> np.ndarray:
        """Return the fold of each key."""
        return (draw(key, "folds", self.seed) * self.n_folds).astype(np.intp)

    def sample(self) -> Batch:
        """Return the accounts that the policies learn from."""
        return self.training.sample(self.max_rows, self.seed, self.groups)

    def fold(self, sample: Batch, number: int) -> LedgerFold:
        """Hold one fold out."""
        held = self.folds_of(sample.key) == number
        encoded, tables = self.training.evidence.without(sample, held)
        return LedgerFold(self.training, encoded, held, tables, self.seed)

    def __iter__(self) -> Iterator[LedgerFold]:
        sample = self.sample()
        return (self.fold(sample, number) for number in range(self.n_folds))


@dataclass(frozen=True)
class _Learning:
    splitter: Splitter
    sample: Batch
    learners: Mapping[Any, Learner]

    def __call__(self, number: int) -> tuple[list[np.ndarray], dict[Any, Any]]:
        fold, found = self.splitter.fold(self.sample, number), {}
        for name, learner in self.learners.items():
            try:
                found[name] = learner(fold)
            except OneClassError:
                continue
        return fold.tables, found


@dataclass(frozen=True)
class HeldOutPolicies:
    """The policies of each fold, in the order of `names`, with that fold's ``woe()`` tables."""

    splitter: Splitter
    names: list[Any]
    policies: Sequence[Sequence[Any]]
    tables: Sequence[list[np.ndarray]]

    @classmethod
    def learn(
        cls, splitter: Splitter, learners: Mapping[Any, Learner], n_jobs: int = 1
    ) -> HeldOutPolicies:
        """Run each learner in each fold. Drop a learner if any fold gives it only one class."""
        job, numbers = _Learning(splitter, splitter.sample(), learners), range(splitter.n_folds)
        tables, found = zip(*run_tasks(job, numbers, n_jobs=n_jobs, label="Folds"), strict=True)
        names = [name for name in learners if all(name in fold for fold in found)]
        return cls(splitter, names, [[fold[name] for name in names] for fold in found], tables)

    def at_rates(self, shares: Sequence[float]) -> HeldOutPolicies:
        """Return policies that reject each share of first attempts, ranked by the first policy."""
        found = []
        for fold, (policy, *_) in zip(self.splitter, self.policies, strict=True):
            counts = [rule.quota(share, fold.test.first_attempts) for share in shares]
            found.append(rule.rankings(fold.test.batches, policy, counts))
        return replace(self, names=list(shares), policies=found)

    def scored(self) -> Iterator[tuple[Batch, Any]]:
        """Yield each fold's held-out rows, with the first policy that was fitted without them."""
        for fold, (policy, *_) in zip(self.splitter, self.policies, strict=True):
            yield fold.test.batches.items[0], policy

    def own_evaluations(self) -> list[Evaluation]:
        """Evaluate the policies with the model's own prices and calibration.

        If the user stated a good share, the rejects' estimated risks are shifted to match it.
        """
        training = self.splitter.training
        given = training.given_calibration
        if given is not None and given.source == "assumed":
            found = self.evaluations(training.ledger, training.prices, None, 1 - given.gamma)
            return [replace(item, calibration=given) for item in found]
        return self.evaluations(training.ledger, training.prices, given, None)

    def evaluations(
        self, ledger: Ledger, prices: Prices, flat: Calibration | None, rate: float | None
    ) -> list[Evaluation]:
        """Value each policy's pooled decisions. See `Ledger.judged`."""
        training, n_folds = self.splitter.training, self.splitter.n_folds
        # Workers get the encoding and the policies, but none of the fitted rows.
        light = replace(self.splitter, training=None)  # type: ignore[arg-type]
        decide = _Decider(training.encoder(), training.evidence, replace(self, splitter=light))
        return ledger.judged(decide, training.columns, prices, flat, bad_rate=rate, n_folds=n_folds)


@dataclass(frozen=True)
class _Decider:
    encode: Callable[[Any], Batch]
    evidence: Any
    held_out: HeldOutPolicies

    def __call__(self, frame: Any, entries: Entries) -> Decisions:
        batch, splitter = self.encode(frame), self.held_out.splitter
        rows, groups = batch.entries.row, splitter.groups
        reject = np.zeros((len(self.held_out.names), len(frame)), dtype=bool)
        fold = np.full(len(frame), -1)
        fold[rows] = splitter.folds_of(batch.key if groups is None else groups[rows])
        for number, tables in enumerate(self.held_out.tables):
            own = batch.take(fold[rows] == number)
            own = self.evidence.fill(own, tables, False) if tables else own
            for marks, policy in zip(reject, self.held_out.policies[number], strict=True):
                marks[own.entries.row] = policy.reject(own)
        fold = fold[entries.row]
        counted = fold >= 0
        # Rows that the model cannot score need a fold too, because the valuation model uses them.
        fold[~counted] = splitter.folds_of(entries.key[~counted])
        return Decisions(reject[:, entries.row], counted, fold)
