"""Tables and models that the tests of export share."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import pandas as pd

from gputree import DecisionTreeClassifier

AWKWARD = ['a&b<"c"\\', "$x$", "Вік", "it's &lt; \\N"]


def mixed_table(n_rows=150, seed=0):
    """Every kind of column, most with missing values, and labels that depend on all of them."""
    random = np.random.default_rng(seed)
    draws = random.integers(6, size=(7, n_rows))
    X = pd.DataFrame(
        {
            "amount": draws[0] + random.random(n_rows),
            "city": np.array([*AWKWARD, "Oslo", "Lima"], object)[draws[1]],
            "size": pd.Categorical.from_codes(draws[2] // 2, ["S", "M", "L"], ordered=True),
            "member": draws[3] > 2,
            "day": [date(2024, 2, 26) + timedelta(days=int(days)) for days in draws[4]],
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(draws[5] * 5, "h"),
            "paid": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(draws[6] * 250, "ms"),
        }
    )
    for name in X.columns.drop("member"):
        X[name] = X[name].mask(random.random(n_rows) < 0.1)
    return X, np.array(["no", "it's", "yes"])[(draws // 3).sum(axis=0) % 3]


@cache
def chain():
    """A tree about 5,000 levels deep."""
    return DecisionTreeClassifier().fit(np.arange(5000.0)[:, None], np.arange(5000) % 2)
