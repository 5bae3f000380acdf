"""Formulas against patsy itself, R's stored values, and arbitrary text."""

import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hdstat as hd
from hdstat.core.formula.design import formula_design

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {name: RNG.uniform(1, 3, 40) for name in ("y", "x", "z", "u")}
    | {"a": RNG.choice([*"pqr"], 40), "b": RNG.choice([*"st"], 40)}
    | {"k": RNG.integers(1, 4, 40), "flag": RNG.random(40) < 0.5}
)


def design(formula, data=DATA, namespace=None, **options):
    return formula_design(formula, data, namespace or {}, random=True, **options)


def assert_as_patsy(right):
    ours, theirs = design(f"y ~ {right}"), patsy.dmatrix(right, DATA)
    assert ours.names == theirs.design_info.column_names
    assert_allclose(ours.X, theirs)
    assert_allclose(ours.encode(DATA.iloc[3:5]).X, theirs[3:5])


@pytest.mark.parametrize(
    "right",
    [
        "1", "0 + x", "x - 1", "-1 + a + x", "x + a + z + b", "x*a + z", "a/x + u", "x:a",
        "x:z + x",
        "(a + b + x)**2 - a:b", "0 + a:b", "flag*x", "C(k) + x", "C(k, Sum)*z",
        "C(a, Treatment(reference='q'))", "C(a, levels=['r', 'q', 'p'])", "C(a, Helmert):x",
        "bs(x, df=4) + z", "cr(x, df=3):b", "center(x) + standardize(z)", "np.log(x) + I(x * z)",
        "x + (z - x)", "a + b - (a - b)", "x + 0 + 1", "(x > 2) + z",
    ],
)  # fmt: skip
def test_written_formulas_match_patsy(right):
    assert_as_patsy(right)


ATOMS = st.sampled_from(["x", "z", "u", "a", "b", "C(k)", "flag", "np.sqrt(x)"])
SUMS = st.recursive(
    ATOMS,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++-:*/"), inner),
    max_leaves=6,
)


@settings(max_examples=100)
@given(SUMS, st.sampled_from(["", " + u", " - 1 + z"]))
def test_random_formulas_match_patsy(right, tail):
    assert_as_patsy(right + tail)


PIECES = [
    *"yxab~+-*/:|^(),.`'\"01 #[]{}=\\\n",
    "||",
    "**",
    "2",
    "C(",
    "I(",
    "log(",
    "Q(",
    "poly(",
    "é",
]


@settings(max_examples=1500)
@given(st.sampled_from(["", "y ~ ", "y ~ x + ("]), st.lists(st.sampled_from(PIECES), max_size=9))
def test_any_text_gives_a_design_or_an_input_error(start, pieces):
    try:
        result = design(start + "".join(pieces))
    except hd.InputError as error:
        assert str(error)
    else:
        assert np.isfinite(result.X).all() and result.X.shape == (40, len(result.names))


def test_r_functions():
    # R 4.5: x <- c(1, 2, 4, 8); poly(x, 2); predict(poly(x, 2), 3); scale(x)
    columns = [
        [-0.51287764, -0.32637668, 0.04662524, 0.79262909],
        [0.52962714, -0.10592543, -0.76795935, 0.34425764],
        [-0.88833014, -0.565301, 0.08075729, 1.37287385],
    ]
    at_three = [-0.13987572, -0.53845426]
    data = pd.DataFrame({"y": [1.0, 2, 3, 4], "x": [1, 2, 4, 8]})
    built = design("y ~ 0 + poly(x, 2) + scale(x)", data)
    assert_allclose(built.X.T, columns, atol=1e-7)
    assert_allclose(built.encode({"x": [3]}).X[0, :2], at_three, atol=1e-7)
    raw = design("y ~ 0 + poly(x, 2, raw=TRUE) + log(x, 2) + I(2^x) + I(-x^2)", data)
    assert_allclose(raw.X[2], [4, 16, 2, 16, -16])


def test_natural_splines_and_other_r_functions():
    # R 4.2: x <- c(1, 2, 4, 8, 9); predict(splines::ns(x, 3), c(2, 12)); ns(x, knots = 5)[3, ]
    data = pd.DataFrame({"y": np.arange(5.0), "x": [1, 2, 4, 8, 9]})
    expected = [[-0.0663655165, 0.2956601539, -0.2160593432], [-1.2412523, 0.7532228, 1.4880295]]
    assert_allclose(design("y ~ 0 + ns(x, 3)", data).encode({"x": [2, 12]}).X, expected, 1e-6)
    assert_allclose(design("y ~ 0 + ns(x, knots=5)", data).X[2], [0.489372931, -0.25593612])
    hinge = design("y ~ 0 + pmax(x - 3, 0) + pmin(x, 3, 8) + ifelse(x > 3, x, -1)", data)
    assert_allclose(hinge.X[1:3], [[0, 2, -1], [1, 3, 4]])


def test_r_factors():
    assert design("y ~ as.factor(k)").names == ["Intercept", "factor(k)[T.2]", "factor(k)[T.3]"]
    assert design("y ~ relevel(a, ref='r')").names[1].endswith("[T.p]")
    assert design("y ~ factor(a, levels=c('r', 'p', 'q'))").names[1].endswith("[T.p]")
    assert design("y ~ (x + z + u)^2").names == ["Intercept", "x", "z", "u", "x:z", "x:u", "z:u"]


def test_dot():
    data = DATA[["x", "y", "z", "a", "u"]]
    assert design("log(y) ~ . - u + (1 | a)", data).names == ["Intercept", "x", "z"]
    assert design("y ~ .^2", data, exclude=["a", "u"]).names == ["Intercept", "x", "z", "x:z"]


def test_wide_dot_and_long_sum():
    values = RNG.standard_normal((5, 3000))
    data = pd.DataFrame(values).assign(y=1.0, a=[*"pqpqp"])
    assert_allclose(design("y ~ .", data).X[:, 2:], values)
    data = data.rename(columns=lambda name: f"v{name}" if isinstance(name, int) else name)
    assert_allclose(design("y ~ " + " + ".join(data.columns[:3000]), data).X[:, 1:], values)


def test_bars():
    terms = design("y ~ x + (x || a) + (0 + z | a/b) + (1 | k)").random
    assert [(t.names, t.grouping.name, t.correlated) for t in terms] == [
        (["Intercept", "x"], "a", False),
        (["z"], "a", True),
        (["z"], "a:b", True),
        (["Intercept"], "k", True),
    ]


def test_names_that_python_would_misread():
    data = DATA.rename(columns={"x": "38319_at", "z": "x.1", "u": "log", "a": "C", "y": "a-b"})
    built = design("`a-b` ~ 38319_at + log(x.1) + log(log) + C(C)", data)
    assert built.names == [
        "Intercept",
        "C(C)[T.q]",
        "C(C)[T.r]",
        "38319_at",
        "log(x.1)",
        "log(log)",
    ]
    assert_allclose(built.X[:, -1], np.log(DATA["u"]))


def test_callers_names_work_and_pickle():
    power, C = 3, 5  # noqa: F841
    cube = lambda v: v**power  # noqa: E731, F841
    model = hd.MixedModel.from_formula("y ~ cube(x) + I(z * power) + C(k) + pd.Series(u)", DATA)
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(copy.design.encode(DATA).X[:, 3:5], np.c_[DATA["x"] ** 3, DATA["z"] * 3])


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x > x.mean())", "I(x == x.min())"])
def test_a_term_that_depends_on_other_rows_cannot_predict(term):
    with pytest.raises(hd.InputError, match="depends on other rows"):
        design(f"y ~ {term}").encode(DATA)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("", "empty"),
        ("x + z", "needs a response"),
        ("y + z ~ x", "one response"),
        ("y ~ y + x", "right side"),
        ("y ~ x | a", "brackets"),
        ("y ~ x:(1 | a)", "out of place"),
        ("y ~ (1 | log(k))", "Groups must be columns"),
        ("y ~ (x", "cannot be read"),
        ("y ~ x # + z", "hide"),
        ("y ~ log(x - 2)", r"'log\(x - 2\)' is infinite or undefined"),
        ("y ~ x + offset(z)", "Subtract an offset"),
        ("y ~ x + a %in% k", "nesting as a / b"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ log(outside)", "outside the data"),
        ("a ~ x", "'a' must be numeric"),
        ("y ~ " + "(" * 60 + "x" + ")" * 60, "nests more than"),
        ("y ~ " + "- " * 5000 + "x", "nested too deeply"),
        (None, "must be a string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals(formula, message):
    with pytest.raises(hd.InputError, match=message):
        design(formula, namespace={"outside": DATA["x"]})


def test_oversized_designs_are_refused():
    with pytest.raises(hd.InputError, match="limit is 100,000"):
        design("y ~ .^2", pd.DataFrame(np.ones((2, 1000))).assign(y=1.0))
    n = 400_000
    with pytest.raises(hd.InputError, match=r"GB.*'C\(k\)'"):
        design("y ~ C(k)", pd.DataFrame({"y": np.ones(n), "k": np.arange(n)}))


def test_formulaic_encodes_its_own_formulas():
    formula = formulaic.Formula("log(y) ~ x * a + C(k) + poly(z, 2) + flag")
    built, (y, X) = design(formula), formula.get_model_matrix(DATA)
    assert built.names == list(X.columns)
    assert_allclose(built.X, X.astype(float))
    assert_allclose(built.y, y.iloc[:, 0])
    assert_allclose(built.encode(DATA.iloc[:1]).X, built.X[:1])
    for column, value in [("a", "new"), ("k", 9)]:
        with pytest.raises(hd.InputError, match=str(value)):
            built.encode(DATA.assign(**{column: value}))
    with pytest.raises(hd.InputError, match="XOR"):
        design(formulaic.Formula("y ~ I(k^2)"))


def test_booleans_add_as_numbers():
    built = design("y ~ 0 + I((x > 2) + flag) + I(-flag - ((x > 2) & (z > 2)))")
    big, flag = 1 * (DATA["x"] > 2), 1 * DATA["flag"]
    assert_allclose(built.X, np.c_[big + flag, -flag - big * (DATA["z"] > 2)])


def test_bins_have_readable_names():
    data = pd.DataFrame({"y": [1.0, 2, 4, 3], "age": pd.cut([20, 30, 22, 31], [18, 25, 35])})
    assert formula_design("y ~ age", data, {}).names == ["Intercept", "age[T.(25, 35]]"]
    last = formula_design("y ~ C(age, Treatment(old))", data, {"old": pd.Interval(25, 35)})
    assert last.names[1].endswith("[T.(18, 25]]")


def test_reference_level_as_text():
    built = design("y ~ relevel(factor(k), ref='2')")
    assert [name[-4:] for name in built.names[1:]] == ["T.1]", "T.3]"]


def test_labels_that_floats_would_merge():
    with pytest.raises(hd.InputError, match="as text"):
        design("y ~ C(k)", DATA.assign(k=DATA["k"] + 10**17))


OVERSIZED = """
import resource, numpy as np, pandas as pd, hdstat as hd
from hdstat.core.formula.design import formula_design
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
data = pd.DataFrame(np.eye(30)).add_prefix("v").assign(y=1.0, a=pd.Categorical(range(30)))
for right in [
    "v1 + " * 500_000 + "v2",
    "(" * 100_000 + "v1" + ")" * 100_000,
    "v1:" * 20_000 + "v2",
    "I(" + "v1 + " * 20_000 + "v2)",
    ".^30",
    ":".join(f"C(a, levels=range({k}))" for k in range(30, 40)),
    "poly(v1, 10**9)",
]:
    try:
        formula_design("y ~ " + right, data, {})
    except hd.InputError:
        print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
def test_oversized_formulas_are_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run([sys.executable, "-c", OVERSIZED], capture_output=True, text=True)
    assert done.stdout.split() == ["refused"] * 7, done.stderr[-500:]


def test_a_function_keeps_a_gap_only_if_it_looks_for_one():
    data = {"y": [1.0, 2, 3, 4], "x": [-1.0, 2, np.nan, 4]}
    names = {"blind": lambda v: np.where(v > 0, 1, 0), "fill": lambda v: np.nan_to_num(v, nan=7)}
    assert formula_design("y ~ 0 + blind(x)", data, names).X.ravel().tolist() == [0, 1, 1]
    assert formula_design("y ~ 0 + fill(x)", data, names).X.ravel().tolist() == [-1, 2, 7, 4]


def test_brackets_that_formulaic_drops_are_refused():
    data = {"y": [1.0, 2, 3], "a": [True, False, False], "b": [False, True, False]}
    with pytest.raises(hd.InputError, match="two readings"):
        formula_design(formulaic.Formula("y ~ I((a | b) == 0)"), data, {})


@pytest.mark.parametrize("kind", [str, formulaic.Formula])
@pytest.mark.parametrize("centre", ["frame['x'].mean()", "frame.x.mean()", "np.mean(frame['x'])"])
def test_a_frame_that_a_term_names_is_not_kept(centre, kind):
    frame = DATA.assign(mail="someone@example.org")
    built = design(kind(f"y ~ I(x - {centre})"), frame, {"frame": frame, "np": np})
    stored = pickle.dumps(built)
    assert b"example.org" not in stored
    assert_allclose(pickle.loads(stored).encode(DATA[:3]).X[:, 1], DATA.x[:3] - DATA.x.mean())


def test_a_column_of_another_frame_is_not_paired_by_position():
    with pytest.raises(hd.InputError, match="outside the data"):
        design("y ~ I(x * frame['z'])", DATA[::-1], {"frame": DATA})


@pytest.mark.parametrize("keys", [["mail", "k"], ["mail"]])
def test_a_subset_keeps_no_label_of_the_other_rows(keys):
    mail = pd.Categorical([f"person{i}" for i in range(40)])
    part = DATA.assign(mail=mail).set_index(keys)[:30]
    built = design("y ~ x", part)
    assert built.index.tolist() == part.index.tolist() and b"person35" not in pickle.dumps(built)


def test_single_precision_objects_stay_on_their_threshold():
    dose = pd.Series([np.float32(0.3), np.float32(0.4)] * 20, dtype=object)
    assert_allclose(design("y ~ I(dose <= 0.3)", DATA.assign(dose=dose)).X[:, 1], [1, 0] * 20)
