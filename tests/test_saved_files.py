"""Samples of the bundled data as people save them, read by plain pandas.read_csv and fitted.

Each gives the clean answer or an error that names the cause, and never another answer.
"""

import io
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hdstat as hd


def growth(data):
    correlation = hd.AR1("Subject", "age")
    formula = "distance ~ age * Sex + (1 | Subject)"
    return hd.MixedModel.from_formula(formula, data, correlation=correlation).fit().params


def cycles(data):
    correlation = hd.Exponential("Mare", "Time")
    return (
        hd.MixedModel.from_formula("follicles ~ Time", data, correlation=correlation).fit().params
    )


def wages(data):
    selection = "participation ~ age + youngkids + city"
    return hd.Heckman.from_formula("wage ~ education", data, selection=selection).fit().params


def cards(data):
    return hd.PenalizedGLM.from_formula("card ~ .", data, family="binomial").fit(0.02).params


def focused(data):
    return hd.FGMM.from_formula("income ~ .", data).fit().params


def applications(data):
    ledger = hd.Ledger(data, outcome="owner", amount="income")
    model = hd.ExpectedLossReject.from_formula("owner ~ age + selfemp", ledger, margin=0.3)
    return model.fit().params


def leukaemia(data):
    return hd.SparseLDA.from_formula("label ~ .", data).fit().params


def genes(data):
    responses = data.drop(columns="label", errors="ignore")
    return hd.PFA.from_formula("~ label", data, responses=responses).fit(contrast="label").pvalues


def network(data):
    return hd.GraphicalLasso(data.drop(columns="label", errors="ignore")).fit(0.2).precision


def factors(data):
    return hd.POET(data.drop(columns="label", errors="ignore")).fit(1, 0.5).covariance


@cache
def sample(name):
    data = hd.datasets.load(name)
    if name == "CreditCard":
        return data[["card", "reports", "age", "income", "owner", "selfemp"]].head(150)
    if name == "Golub":
        return data[["label", *data.columns.drop("label")[:12]]]
    return data.iloc[:: 3 if name == "PSID1976" else 1]


# Each analysis, with its data and its column of labels.
ANALYSES = {
    growth: ("Orthodont", "Sex"),
    cycles: ("Ovary", None),
    wages: ("PSID1976", "participation"),
    cards: ("CreditCard", "card"),
    focused: ("CreditCard", "owner"),
    applications: ("CreditCard", "owner"),
    leukaemia: ("Golub", "label"),
    genes: ("Golub", "label"),
    network: ("Golub", None),
    factors: ("Golub", None),
}


def csv(data, **options):
    return data.to_csv(index=False, **options)


def after_some_rows(data, line):
    lines = csv(data).splitlines()
    return "\n".join(text + f"\n{line}" * (i % 20 == 7) for i, text in enumerate(lines))


def with_totals(data):
    totals = data.sum(numeric_only=True).reindex(data.columns).astype(object).fillna("Total")
    return csv(pd.concat([data, totals.to_frame().T]))


def some_labels(data, label, change):
    if label is None:
        return csv(data)
    text = data[label].astype(str)
    return csv(data.assign(**{label: text.mask(np.arange(len(data)) % 4 == 0, change(text))}))


# How each is saved, and the cause that a refusal must name. None means that it must be read.
SAVED = {
    "semicolons": (lambda d, label: csv(d, sep=";"), "sep="),
    "semicolons and commas": (lambda d, label: csv(d, sep=";", decimal=","), "sep="),
    "tabs": (lambda d, label: csv(d, sep="\t"), "sep="),
    "decimal commas": (lambda d, label: csv(d, decimal=","), "decimal="),
    "title rows": (
        lambda d, label: "Study 7" + "," * (d.shape[1] - 1) + "\n" + csv(d),
        "skiprows=",
    ),
    "bare title": (lambda d, label: "Study 7\n" + csv(d), "skiprows="),
    "empty rows": (lambda d, label: after_some_rows(d, "," * (d.shape[1] - 1)), None),
    "empty column": (lambda d, label: csv(d).replace("\n", ",\n"), None),
    "row numbers": (lambda d, label: d.reset_index(drop=True).to_csv(), None),
    "row names": (lambda d, label: d.rename(index="row {}".format).to_csv(), "index_col=0"),
    "repeated header": (lambda d, label: after_some_rows(d, ",".join(d)), "as text|but it holds"),
    "spaces in names": (lambda d, label: csv(d).replace(",", ", "), "Did you mean ' "),
    "spaces in labels": (lambda d, label: some_labels(d, label, lambda s: " " + s + " "), None),
    "full stops": (
        lambda d, label: some_labels(d, label, lambda s: s + "."),
        "spelling|but it holds",
    ),
    "totals": (lambda d, label: with_totals(d), "totals|but it holds"),
    "letter case": (lambda d, label: some_labels(d, label, lambda s: s.str.swapcase()), "spelling"),
}


@cache
def clean(analysis):
    return analysis(pd.read_csv(io.StringIO(csv(sample(ANALYSES[analysis][0])))))


@pytest.mark.parametrize("kind", SAVED)
@pytest.mark.parametrize("analysis", ANALYSES, ids=lambda analysis: analysis.__name__)
def test_the_clean_answer_or_the_cause(analysis, kind):
    (name, label), (save, cause) = ANALYSES[analysis], SAVED[kind]
    try:
        data = pd.read_csv(io.StringIO(save(sample(name), label)))
    except pd.errors.ParserError:
        assert kind == "semicolons and commas"  # pandas itself refuses rows of unequal length
        return
    try:
        answer = analysis(data)
    except hd.InputError as error:
        assert cause and re.search(cause, str(error)), error
    else:
        assert_allclose(answer, clean(analysis), rtol=1e-6, atol=1e-9)
