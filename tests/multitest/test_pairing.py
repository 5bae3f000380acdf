"""A sample sheet and a matrix of features are paired by label, in every library."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hdstat as hd
from hdstat.core.data.features import pair_features
from hdstat.core.data.table import Table

N, P = 20, 60
RNG = np.random.default_rng(0)
VALUES, COUNTS = RNG.standard_normal((N, P)), RNG.poisson(5000, (N, P))
GENES = [f"g{j}" for j in range(P)]
ORDER, SOME = RNG.permutation(N), RNG.permutation(N)[:14]
SHEET = pd.DataFrame({"arm": ["a", "b"] * 10, "age": 20 + RNG.permutation(N)})
IDS = {"text": np.array([f"s{i}" for i in range(N)]), "numbers": 1001 + 3 * np.arange(N)}
IDS["from one"] = 1 + np.arange(N)
LIBRARIES = {
    "pandas": lambda frame: frame.reset_index(drop=True),
    "index": lambda frame: frame.set_index(frame.columns[0]),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
}


def sheet_of(ids):
    return pd.concat([pd.DataFrame({"id": ids}), SHEET], axis=1)


def matrix_of(ids, wide=False, values=VALUES, genes=GENES, heading="id"):
    frame = pd.DataFrame(values, pd.Index(ids, name=heading), pd.Index(genes, name="gene"))
    return (frame.iloc[ORDER].rename(index=str).T if wide else frame.iloc[ORDER]).reset_index()


def paired(matrix, sheet):
    found = pair_features(matrix, Table(sheet), "responses")
    return found.copy(np.ones(len(found.rows), dtype=bool))[0], found.names.tolist()


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("wide", [False, True])
def test_labels_pair_a_shuffled_subset_and_a_mismatch_is_named(library, kind, wide):
    convert, ids = LIBRARIES[library], IDS[kind]
    for values in (VALUES, COUNTS):
        for rows in (np.arange(N), SOME):
            for heading in ("id", "sample"):
                matrix = convert(matrix_of(ids, wide, values, heading=heading))
                found, names = paired(matrix, convert(sheet_of(ids).iloc[rows]))
                assert_array_equal(found, values[rows])
                assert names == GENES
    wrong = ids.copy()
    wrong[3] = "zz" if kind == "text" else 9999
    with pytest.raises(hd.InputError, match=f"no sample '?{ids[3]}.*{wrong[3]}"):
        paired(convert(matrix_of(wrong, wide)), convert(sheet_of(ids)))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("values", [VALUES, COUNTS])
def test_numbers_may_name_the_genes(library, kind, values):
    genes, convert = [*range(1, P), 7157], LIBRARIES[library]
    matrix = convert(matrix_of(IDS[kind], True, values, genes))
    for rows in (np.arange(N), SOME):
        found, names = paired(matrix, convert(sheet_of(IDS[kind]).iloc[rows]))
        assert_array_equal(found, values[rows])
        assert names == genes


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("wide", [False, True])
def test_labels_that_disagree_or_repeat_are_refused(library, wide):
    convert, ids = LIBRARIES[library], IDS["text"]
    with pytest.raises(hd.InputError, match="cannot be matched by label"):
        paired(convert(matrix_of(IDS["numbers"], wide)), convert(sheet_of(ids)))
    with pytest.raises(hd.InputError, match="'s1' repeat"):
        paired(convert(matrix_of(ids, wide)), convert(sheet_of(["s1", *ids[1:]])))


def test_other_spellings_and_an_id_in_the_last_column():
    matrix = matrix_of(np.char.upper(IDS["text"]))[[*GENES, "id"]]
    assert_array_equal(paired(matrix, sheet_of(IDS["text"]))[0], VALUES)


def test_row_numbers_order_but_pick_no_subset():
    matrix = pd.DataFrame(VALUES)
    assert_array_equal(paired(matrix, SHEET.iloc[ORDER])[0], VALUES[ORDER])
    assert_array_equal(paired(matrix.iloc[SOME], SHEET.iloc[SOME])[0], VALUES[SOME])
    for sheet in (SHEET.iloc[SOME], SHEET.iloc[SOME].reset_index(drop=True)):
        with pytest.raises(hd.InputError, match="no labels pair them"):
            paired(matrix, sheet)


def test_ages_are_not_looked_up_among_numbered_genes():
    matrix = matrix_of(IDS["text"], True, genes=range(1, P + 1))
    with pytest.raises(hd.InputError, match="no labels pair them"):
        paired(matrix, SHEET.iloc[SOME])


def test_counts_cut_from_the_sheet_are_all_features():
    data = SHEET.join(pd.DataFrame(COUNTS * N + np.arange(N)[:, None], columns=GENES))
    assert paired(data[GENES], data)[1] == GENES


def test_no_column_is_read_as_labels_in_silence():
    whole = pd.DataFrame(VALUES, columns=GENES).assign(g0=100 + 7 * ORDER)
    with pytest.raises(hd.InputError, match="read from 'g0'"):
        paired(whole, SHEET)
    ids = IDS["text"]
    result = hd.PFA.from_formula("~ arm", SHEET.set_axis(ids), whole.set_axis(ids)).fit()
    assert "Read as labels, and not tested: 'g0'" in str(result.summary())
    assert len(paired(whole[GENES[::-1]], SHEET)[1]) == P
    counts = pd.DataFrame(COUNTS, columns=GENES).assign(g0=100 + ORDER)
    assert paired(counts, SHEET)[1] == GENES


def test_two_columns_that_could_be_the_ids_are_refused():
    sheet = sheet_of(IDS["from one"]).assign(run=1 + ORDER)
    assert_array_equal(paired(matrix_of(IDS["from one"]), sheet)[0], VALUES)
    with pytest.raises(hd.InputError, match="Both 'id' and 'run'"):
        paired(matrix_of(IDS["from one"], wide=True, heading="sample"), sheet)


@pytest.mark.parametrize("store", [np.array, sparse.csr_matrix, sparse.coo_array])
def test_sparse_and_annotated_matrices(store):
    values, sheet = np.maximum(VALUES, 0), SHEET.set_axis(IDS["text"])
    expected = hd.PFA.from_formula("~ arm", SHEET.iloc[SOME], values[SOME]).fit().tvalues
    annotated = SimpleNamespace(X=store(values), obs=sheet, var_names=pd.Index(GENES))
    found = hd.PFA.from_formula("~ arm", sheet.iloc[SOME], annotated).fit().tvalues
    assert_allclose(found[GENES], expected)
    means = hd.PFA.from_arrays(store(values)).fit().tvalues
    assert_allclose(means, hd.PFA.from_arrays(values).fit().tvalues)


def test_sparse_matrix_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr("hdstat.core.checks.memory_limit", lambda: 1000)
    with pytest.raises(hd.InputError, match=r"dense copy.*fewer features"):
        hd.PFA.from_arrays(sparse.csr_array(VALUES))


def test_contrast_takes_any_spelling_and_the_pickle_no_unused_column():
    sheet = sheet_of(IDS["text"]).assign(email=[f"p{i}@example.org" for i in range(N)])
    model = hd.PFA.from_formula("~ arm", sheet, matrix_of(IDS["text"]))
    result = model.fit(contrast=("arm", "A", "B "))
    assert_allclose(result.params, -model.fit().params)
    assert b"example.org" not in pickle.dumps(result)


def saved(frame):
    """Return what comes back from a CSV file that was written with the index."""
    return frame.reset_index(names="Unnamed: 0")


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("values", [VALUES, COUNTS])
def test_numeric_ids_under_another_heading_need_not_come_first(library, values):
    convert, sheet = LIBRARIES[library], sheet_of(IDS["numbers"])
    matrix = matrix_of(IDS["numbers"], values=values, heading="sample")
    for table, data in [(matrix[[*GENES, "sample"]], sheet), (saved(matrix), saved(sheet))]:
        found, names = paired(convert(table), convert(data))
        assert_array_equal(found, values)
        assert names == GENES


def test_ids_outrank_the_row_numbers_that_a_filter_left():
    kept, stale = np.sort(SOME), pd.Index(np.sort(SOME) + N)
    sheet = sheet_of(IDS["numbers"]).iloc[kept].set_axis(stale)
    matrix = matrix_of(IDS["numbers"], heading="sample")[np.isin(ORDER, kept)].set_axis(stale)
    assert_array_equal(paired(matrix, sheet)[0], VALUES[kept])
    others = matrix.rename(columns={"sample": "id"}).assign(id=IDS["text"][kept])
    with pytest.raises(hd.InputError, match="has no sample"):
        paired(others, sheet)


def test_saved_row_numbers_that_may_be_ids_are_refused():
    matrix = saved(pd.DataFrame(VALUES, IDS["from one"], GENES))
    assert_array_equal(paired(matrix, sheet_of(IDS["from one"]))[0], VALUES)
    with pytest.raises(hd.InputError, match="may number its rows, or hold the ids in 'id'"):
        paired(matrix, sheet_of(1 + ORDER))


def test_summary_names_the_numbers_that_were_taken_for_ids():
    matrix, sheet = pd.DataFrame(VALUES, IDS["from one"], GENES), SHEET.assign(run=1 + ORDER)
    summary = hd.PFA.from_formula("~ arm", sheet, matrix).fit().summary()
    assert "numbers in 'run' were taken" in str(summary)


def test_polars_sheet_with_ids_is_never_paired_by_position():
    ids, wide = IDS["text"], pl.from_pandas(matrix_of(IDS["text"], wide=True))
    long_sheet = pd.DataFrame(np.ones((N, 70))).add_prefix("c").assign(id=ids)
    assert_array_equal(paired(wide, pl.from_pandas(long_sheet))[0], VALUES)
    with pytest.raises(hd.InputError, match="cannot be matched by label"):
        paired(wide, pl.from_pandas(sheet_of(np.char.add(["s1", *ids[1:]], ".bam"))))


@pytest.mark.parametrize("unit", [" mg", "%"])
def test_a_measurement_with_its_unit_is_not_read_as_labels(unit):
    matrix = matrix_of(IDS["text"]).assign(g1=[f"{value:.3f}{unit}" for value in VALUES[:, 1]])
    with pytest.raises(hd.InputError, match="'g1'"):
        paired(matrix, sheet_of(IDS["text"]))
