"""Labels at predict: retyped, parsed by a reader of files, or unseen."""

import io
import pickle
import warnings
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gputree
from gputree import DecisionTreeClassifier, GradientBoostingRegressor, RandomForestClassifier
from gputree.data import read_rows, read_table

VERSION_1 = Path(__file__).parent / "fixtures" / "version-1"


def matched(trained, given):
    """The training label that each given value is taken for, or None."""
    _, schema = read_table(pd.DataFrame({"x": trained}), ["x"] * (not hasattr(trained, "categories")))
    library = pl.DataFrame if isinstance(given, pl.Series) else pd.DataFrame
    X = pa.table({"x": given}) if isinstance(given, pa.Array) else library({"x": given})
    return [
        None if np.isnan(at) else schema.columns[0].categories[int(at)] for at in read_rows(X, schema)[:, 0]
    ]


@pytest.mark.parametrize(
    ("label", "retyped"),
    [
        ("male", ["Male", "male ", " MALE\t", "male\r\n", "\xa0male", "\ufeffmale", "\uff4dale"]),
        (" Male ", ["male", "Male"]),
        ("Café", ["Cafe\u0301", "CAFÉ", "CAFE\u0301 "]),
        ("Cafe\u0301", ["café"]),
        ("Straße", ["STRASSE"]),
        ("Київ", ["київ", "Київ".upper()]),
        ("İzmir", ["izmir", "İZMİR"]),
    ],
)
def test_a_retyped_label_is_the_known_one(label, retyped):
    encoded = [text.encode() for text in retyped]
    for given in retyped, encoded, pd.Categorical(retyped), pl.Series(retyped), pa.array(retyped):
        assert matched([label, "other"], given) == [label] * len(retyped)
    assert matched(pd.Categorical([label], ["other", label], ordered=True), retyped) == [label] * len(retyped)


def test_a_label_must_match_just_one():
    given = ["us", "US", "Us", "us ", "uk", "u k", "cafe", None]
    assert matched(["us", "US", "UK", "café"], given) == ["us", "US", None, None, "UK", None, None, None]


def test_labels_that_were_bytes_match_exactly():
    assert matched([b"id", b"key"], [b"id", b"ID", b"key "]) == ["id", None, None]


def test_retyped_labels_get_the_same_predictions(backend, tmp_path):
    X, y = pd.DataFrame({"sex": ["male", "female", "female"]}), [0, 1, 1]
    model = DecisionTreeClassifier(**backend).fit(X, y)
    gputree.save(model, tmp_path / "model")
    for each in model, gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert each.predict(pd.DataFrame({"sex": ["Male", "male ", "other"]})).tolist() == [0, 0, 1]
    assert model.explain({"sex": "MALE"}) == model.explain({"sex": "male"})


def test_a_model_of_format_version_1_matches_labels_exactly(tmp_path):
    model, X = gputree.load(VERSION_1 / "tree.gputree"), pd.read_parquet(VERSION_1 / "rows.parquet")[:19]
    gputree.save(model, tmp_path / "model")
    for each in model, gputree.load(tmp_path / "model"):
        retyped = each.apply(X.assign(city=X["city"].str.upper()))
        assert_array_equal(retyped, each.apply(X.assign(city=None)))
        assert (retyped != each.apply(X)).any()


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (["A5", "113803"], [113803, 5], ["113803", None]),
        (["A5", "113803"], [113803, np.nan], ["113803", None]),
        (["A5", "113803"], pl.Series([113803, None], dtype=pl.UInt32), ["113803", None]),
        (["A5", "113803"], pd.Categorical([113803]), ["113803"]),
        (["A5", "113803"], [113803, "a5", None, "113803"], ["113803", "A5", None, "113803"]),
        (["A5", "00501", " -3"], [501, -3], ["00501", " -3"]),
        (["A5", "1.10", "1E3"], [1.1, 1000], ["1.10", "1E3"]),
        (["A5", "1.10"], np.float32([1.1]), ["1.10"]),
        (["A5", "1.10", "2"], [Decimal(2), Decimal("1.1")], ["2", "1.10"]),
        (["A5", str(2**53), str(2**53 + 1)], [2**53 + 1], [str(2**53 + 1)]),
        (["7", "007", "8"], [8], ["8"]),
        (["TRUE", "false", "maybe"], [True, False], ["TRUE", "false"]),
        (["2024-01-05", "never"], [date(2024, 1, 5), date(2024, 1, 6)], ["2024-01-05", None]),
        ([7, 12], ["7", " 12.0", "other", ""], [7, 12, None, None]),
        ([True, False], ["true", "False"], [True, False]),
    ],
)
def test_a_label_that_changed_its_type_is_the_known_one(trained, given, expected):
    assert matched(trained, given) == expected


@pytest.mark.parametrize(
    ("trained", "given"),
    [(["7", "007"], [7]), (["1.1", "1.10"], [1.1]), (["16777216", "16777217"], np.float32([2**24]))],
)
def test_a_number_that_two_labels_spell_is_refused(trained, given):
    with pytest.raises(
        ValueError, match=r"Column 'x' holds .* could be the label .* Read the column as text"
    ):
        matched(trained, given)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_each_row_of_a_file_gets_the_prediction_that_it_has_in_the_whole(read_csv):
    header, *rows = ["ticket,n", "A5,0", "113803,0", "0042,0", "true,0", ",0", "2.50,0"]
    X = read_csv(io.StringIO("\n".join([header, *rows])))
    model = DecisionTreeClassifier(engine="array").fit(X, range(6))
    alone = [model.predict(read_csv(io.StringIO(f"{header}\n{row}")))[0] for row in rows]
    assert alone == model.predict(X).tolist()
    assert len(set(alone)) > 2


@pytest.fixture(params=[DecisionTreeClassifier, RandomForestClassifier])
def towns(request):
    """A model that leans on "town" and not on "pet", and its table."""
    X = pd.DataFrame({"town": ["Oslo", "Lima"] * 50, "pet": ["cat", "cat", "dog", "dog"] * 25})
    return request.param(engine="array", random_state=0).fit(X, X["town"]), X


@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply"])
def test_a_batch_of_mostly_unseen_labels_is_named(towns, method):
    model, X = towns
    with pytest.warns(
        UserWarning, match="Column 'town' has labels that fit did not see in 60 of 100"
    ) as caught:
        getattr(model, method)(X.assign(town=["OSL"] * 60 + ["Lima"] * 30 + [None] * 10, pet="eel"))
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_a_booster_leans_on_what_its_own_importances_say():
    """Its second tree splits on "pet", but gains next to nothing."""
    X = pd.DataFrame({"town": ["Oslo", "Lima"] * 10, "pet": ["cat", "cat", "dog", "dog"] * 5})
    model = GradientBoostingRegressor(n_estimators=3, max_depth=1, learning_rate=0.99, engine="array")
    model.fit(X, 100 * (X["town"] == "Oslo") + 2 * (X["pet"] == "cat"))
    assert model[1, 0].tree_.feature[0] == 1 and model.feature_importances_[1] < 0.01
    model.predict(X.assign(pet="eel"))
    with pytest.warns(UserWarning, match="Column 'town' has labels"):
        model.predict(X.assign(town="OSL"))


def test_other_batches_pass_in_silence(towns):
    model, X = towns
    batches = [
        X.assign(pet="eel"),
        X.assign(town="OSL")[:5],
        X.assign(town=["OSL"] * 40 + [None] * 60),
        X.assign(town=X["town"].str.upper()),
    ]
    with warnings.catch_warnings(record=True, action="always") as caught:
        for batch in batches:
            model.predict(batch)
    assert not caught


def test_unseen_codes_in_an_array_are_named(backend):
    X = np.arange(40)[:, None] % 2
    model = DecisionTreeClassifier(categorical_features=[0], **backend).fit(X, X[:, 0])
    with pytest.warns(UserWarning, match="Column 0 of X has labels that fit did not see in 40 of 40"):
        model.predict(X + 2)
