"""A tuned graph's refitted edges, their stability, and the drawing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

import hdstat as hd


def pairs(n=200, p=20, seed=0):
    """Columns 0 and 1, 2 and 3, and so on have the partial correlation 0.71; no others have any."""
    X = np.random.default_rng(seed).normal(size=(n, p))
    X[:, 1::2] += X[:, ::2]
    return pd.DataFrame(X).add_prefix("v")


def test_a_tuned_graph_reports_unshrunk_edges():
    X = pairs()
    result = hd.GraphicalLasso(X).fit()
    assert result.refitted and result.n_edges == 10
    for first, second, value in result.edges.itertuples(index=False):
        assert_allclose(value, X[first].corr(X[second]), atol=1e-4)
        assert result.partial_correlation.loc[first, second] == pytest.approx(value)
    assert result.tidy()["estimate"].min() > 0.6
    given = result.model.fit(result.alpha, standardize=True)
    assert not given.refitted and given.edges["partial_correlation"].max() < 0.4
    assert_allclose(given.precision, result.precision)


def test_a_graph_too_dense_to_refit_says_so():
    result = hd.GraphicalLasso(pairs(12, 30)).fit("cv", alphas=[0.05, 0.1])
    assert not result.refitted and len(result.edges) == result.n_edges
    assert "too many edges" in result.summary().notes[0]


def test_stability_tells_true_edges_from_false_in_any_order_of_rows():
    X = pairs()
    result = hd.GraphicalLasso(X).fit(0.15, standardize=True)
    table = result.edge_stability(40)
    true = table["first"].str[1:].astype(int) // 2 == table["second"].str[1:].astype(int) // 2
    assert table["stability"][true].tolist() == [1.0] * 10
    assert 0 < table["stability"][~true].mean() < 0.75
    assert table["in_graph"].sum() == result.n_edges
    shuffled = hd.GraphicalLasso(X.sample(frac=1, random_state=0)).fit(0.15, standardize=True)
    pd.testing.assert_frame_equal(shuffled.edge_stability(40), table)


def test_copies_within_a_group_do_not_make_edges_look_stable():
    X, rows = pairs(40), np.repeat(np.arange(40), 5)
    once, grouped, plain = (
        model.fit(0.3, standardize=True).edge_stability(20)["stability"]
        for model in (
            hd.GraphicalLasso(X),
            hd.GraphicalLasso(X.to_numpy()[rows], groups=rows),
            hd.GraphicalLasso(X.to_numpy()[rows]),
        )
    )
    assert_allclose(grouped, once)
    assert plain.mean() > grouped.mean()
    with pytest.raises(hd.InputError, match="needs the rows"):
        hd.GraphicalLasso.from_covariance(X.cov()).fit(0.3).edge_stability()


def test_a_network_of_500_genes_keeps_its_nodes_and_names_apart():
    genes = hd.datasets.load("ALL").iloc[:, 4:504].add_suffix("$")
    result = hd.GraphicalLasso(genes).fit(0.65, standardize=True)
    ax = result.plot_network(max_edges=300)
    ax.figure.canvas.draw()
    *lines, nodes = ax.collections
    assert sum(len(part.get_segments()) for part in lines) == 300 < result.n_edges
    assert pdist(ax.transData.transform(nodes.get_offsets())).min() > 2  # pixels
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) >= 15 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert len(result.plot_network(edges=result.edges.head(1)).texts) == 2
    assert not result.plot_network(edges=result.edges.head(0)).texts
