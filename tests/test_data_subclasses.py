"""Subclasses that check their input with scikit-learn's ``validate_data``."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted, validate_data

from gputree import DecisionTreeClassifier, RandomForestRegressor

pytestmark = pytest.mark.filterwarnings("error")

X, y = pd.DataFrame({"a": [0.0, 1, 2, 3], "b": [1.0, 1, 0, 0]}), [0, 0, 1, 1]


class Validating:
    def fit(self, X, y):
        return super().fit(*validate_data(self, X, y))

    def predict(self, X):
        return super().predict(validate_data(self, X, reset=False))


class Tree(Validating, DecisionTreeClassifier):
    pass


class Forest(Validating, RandomForestRegressor):
    pass


@pytest.fixture(
    params=[Tree(engine="array"), Forest(2, bootstrap=False, engine="array")], ids=["tree", "forest"]
)
def model(request):
    return clone(request.param)


def test_the_names_of_the_frame_are_kept_and_checked(model):
    for each in model.fit(X, y), pickle.loads(pickle.dumps(model)):
        assert each.predict(X).tolist() == y
        assert (each.n_features_in_, each.feature_names_in_.tolist()) == (2, ["a", "b"])
        with pytest.raises(ValueError, match="same order"):
            each.predict(X[["b", "a"]])


def test_a_refit_on_an_array_forgets_the_names(model):
    model.fit(X, y).fit(X[["a"]].to_numpy(), y)
    assert model.n_features_in_ == 1
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="expecting 1 features"):
        model.predict(np.ones((1, 2)))


def test_validating_does_not_make_a_model_fitted(model):
    validate_data(model, X, y)
    assert model.n_features_in_ == 2
    with pytest.raises(NotFittedError):
        check_is_fitted(model)


def test_fit_has_the_last_word():
    model = DecisionTreeClassifier(engine="array")
    validate_data(model, X, y)
    model.fit(X[["b"]], y)
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (1, ["b"])
