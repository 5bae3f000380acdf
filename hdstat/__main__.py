"""``python -m hdstat``: fit a mixed model with AR(1) errors to bundled data, and print it."""

import hdstat as hd

if __name__ == "__main__":
    model = hd.MixedModel.from_formula(
        "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (1 | Mare)",
        hd.datasets.load("Ovary"),
        correlation=hd.AR1(group="Mare"),
    )
    print(model.fit().summary())
