"""Reject inference: ledgers, profit-tuned risk models, selection models and scorecards."""

from hdstat.reject.ledger.calibration import Calibration
from hdstat.reject.ledger.evaluation import Evaluation
from hdstat.reject.ledger.ledger import Ledger
from hdstat.reject.ledger_model import RejectModel
from hdstat.reject.model import BaselineReject, ExpectedLossReject, TwoStageReject
from hdstat.reject.results import (
    BaselineResults,
    ExpectedLossResults,
    RejectResults,
    StageResults,
    TwoStageResults,
)
from hdstat.reject.scorecard.card import Scorecard
from hdstat.selection.model import Heckman
from hdstat.selection.results import HeckmanResults, SelectionResults

__all__ = [
    "BaselineReject",
    "BaselineResults",
    "Calibration",
    "Evaluation",
    "ExpectedLossReject",
    "ExpectedLossResults",
    "Heckman",
    "HeckmanResults",
    "Ledger",
    "RejectModel",
    "RejectResults",
    "Scorecard",
    "SelectionResults",
    "StageResults",
    "TwoStageReject",
    "TwoStageResults",
]
