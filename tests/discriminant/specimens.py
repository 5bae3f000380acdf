import hdstat as hd
from tests.specimen import Specimen, base_frame


def data():
    frame = base_frame()
    return frame.assign(y=(frame["y"] > frame["y"].quantile(0.6)).astype(int))


def specimen(kind, **options):
    def fit(formula, frame):
        return kind.from_formula(formula, frame).fit(n_folds=3, **options)

    def answer(result, frame):
        return result.predict_proba(frame).iloc[:, 1]

    return Specimen(kind.__name__, data, fit, answer, binary=True)


SPECIMENS = [
    specimen(hd.SparseLDA, shrinkage=0.3, graph_alpha=0.1, shift_alpha=[0, 0.2]),
    specimen(hd.Quadro, ratio=[0.5, 2], diagonal_weight=1, alphas=[0.5, 0.1]),
    specimen(hd.discriminant.GLDA),
    specimen(hd.discriminant.FAIR),
    specimen(hd.discriminant.Scout, alphas=[0.4, 0.05]),
    specimen(hd.discriminant.LPD, alphas=[0.5, 0.1]),
    specimen(hd.discriminant.ROAD, alphas=[0.5, 0.1]),
    specimen(hd.discriminant.SparseLogistic, products=True, alphas=[0.5, 0.1]),
]
