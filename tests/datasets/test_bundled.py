import pytest

import hdstat as hd


@pytest.mark.parametrize(
    ("name", "shape"),
    [("sleepstudy", (180, 3)), ("Orthodont", (108, 4)), ("Ovary", (308, 3)), ("oxide", (72, 5))],
)
def test_shape_and_columns(name, shape):
    frame = hd.datasets.load(name)
    assert frame.shape == shape
    assert list(hd.datasets.info(name).columns) == list(frame)


@pytest.mark.parametrize("name", hd.datasets.names())
def test_credit(name):
    info = hd.datasets.info(name)
    origin = "profDGE48" if name == "yeast" else "package"
    assert origin in info.source and info["licence"] and info.citation
    assert f"Licence: {info.licence}" in str(info)


def test_numbered_labels_are_factors():
    fit = hd.MixedModel.from_formula(
        "Thickness ~ Source + (1 | Lot/Wafer)", hd.datasets.load("Oxide")
    ).fit()
    assert list(fit.params.index) == ["Intercept", "Source[T.2]"]


def test_unknown_name():
    with pytest.raises(hd.InputError, match="Did you mean 'sleepstudy'"):
        hd.datasets.load("sleepstudie")
