"""Model files and pickles."""

import copy
import os
import pickle
import pickletools
import zlib
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from draws import assert_same_tree
from samples import chain, mixed_table
from sklearn.exceptions import NotFittedError

import gputree
from gputree import DecisionTreeClassifier, RandomForestClassifier, export_text, load, save
from gputree.data.schema import Column, Schema
from gputree.storage import container
from gputree.storage.tree_record import read_tree, tree_record
from gputree.tree import Tree

FIXTURES = Path(__file__).parent / "fixtures"


class Subclass(DecisionTreeClassifier):
    def __init__(self, flavour="plain"):
        super().__init__(max_depth=2)
        self.flavour = flavour


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gputree"


@pytest.fixture(params=["file", "pickle", "joblib"])
def round_trip(request, path):
    def through(model):
        if request.param == "pickle":
            return pickle.loads(pickle.dumps(model))
        (save if request.param == "file" else joblib.dump)(model, path)
        return load(path) if request.param == "file" else joblib.load(path, mmap_mode="r")

    return through


@pytest.fixture(scope="module")
def small_forest():
    X, y = mixed_table(40)
    forest = RandomForestClassifier(2, max_depth=3, random_state=np.random.RandomState(0), engine="array")
    return X, forest.fit(X, y, sample_weight=np.arange(40.0))


def members_of(model):
    return model.estimators_.flat if model._is_booster else getattr(model, "estimators_", [model])


def assert_same_models(first, second):
    for a, b in zip(members_of(first), members_of(second), strict=True):
        assert (a.schema_, a.max_features_) == (b.schema_, b.max_features_)
        assert_same_tree(a.tree_, b.tree_)


@pytest.mark.parametrize(
    ("name", "n_outputs"),
    [(name, n) for name in gputree.estimators.__all__ for n in (1, 2) if n == 1 or "Boosting" not in name],
)
def test_every_estimator_survives(name, n_outputs, round_trip):
    X, _ = mixed_table(60)
    y = np.column_stack([np.arange(60) % 3, np.arange(60) % 2])[:, :n_outputs].squeeze()
    model = getattr(gputree, name)(max_depth=4, random_state=1)
    if hasattr(model, "n_estimators"):
        model.n_estimators = 2
    restored = round_trip(model.fit(X, y))
    assert type(restored) is type(model)
    assert restored.get_params() == model.get_params()
    assert vars(restored).keys() == vars(model).keys()
    assert_same_models(restored, model)
    np.testing.assert_array_equal(restored.predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([3, 200], np.uint8),
        np.array([1, 2], np.float32),
        np.array(["Вік", ""]),
        np.array(["b", "a"], object),
        np.array(["b", "a"], np.dtypes.StringDType()),
        np.array([b"b", b"\xff"]),
        np.array([2**70, 1], object),
        np.array([Decimal(1), Decimal(2)]),
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
        np.array([date(2020, 1, 1), date(2021, 1, 1)]),
        np.array([datetime(2020, 1, 1, 5, tzinfo=UTC), datetime(2021, 1, 1, tzinfo=UTC)]),
        np.array([timedelta(days=-1), timedelta(microseconds=1)]),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_and_categories_keep_their_types(labels, round_trip):
    model = DecisionTreeClassifier(categorical_features=[0]).fit(labels[:, None], labels)
    restored = round_trip(model)
    assert repr(restored.schema_) == repr(model.schema_)
    assert list(map(type, restored.classes_)) == list(map(type, model.classes_))
    np.testing.assert_array_equal(
        restored.predict(labels[:, None]), model.predict(labels[:, None]), strict=True
    )


@pytest.mark.parametrize("generator", [np.random.MT19937, np.random.PCG64, np.random.Philox])
def test_parameters_keep_their_types(generator, round_trip):
    options = {"class_weight": {0: 1.5, np.int64(1): 2}, "max_depth": np.int32(3), "max_features": 1.0}
    options |= {"monotonic_cst": np.array([1], np.int8), "categorical_features": set()}
    model = DecisionTreeClassifier(random_state=np.random.RandomState(generator(5)), **options)
    for restored in pickle.loads(pickle.dumps(model)), round_trip(model.fit([[0], [1]], [0, 1])):
        assert repr({name: copy.copy(getattr(restored, name)) for name in options}).replace(
            "memmap", "array"
        ) == repr(options)
    assert restored.random_state.rand() == model.random_state.rand()


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_a_forest_keeps_its_samples_and_grows_on(round_trip):
    X, y = mixed_table(60)
    weights = np.arange(60.0)
    model = RandomForestClassifier(3, max_depth=3, oob_score=True, warm_start=True, random_state=0)
    restored = round_trip(model.fit(X, y, weights))
    assert restored.oob_score_ == model.oob_score_
    assert restored.estimators_[2].schema_ is restored.schema_
    np.testing.assert_array_equal(restored.oob_decision_function_, model.oob_decision_function_)
    np.testing.assert_array_equal(restored.estimators_samples_, model.estimators_samples_)
    assert_same_models(*(each.set_params(n_estimators=4).fit(X, y, weights) for each in (restored, model)))


def test_deep_tree(round_trip):
    assert_same_models(round_trip(chain()), chain())


def test_pickle_keeps_other_attributes_and_subclasses(small_forest, path):
    model = Subclass("spicy").fit([[0], [1]], [0, 1])
    model.note_, model._itself = {"a": 1}, model
    restored = pickle.loads(pickle.dumps(model))
    assert (restored.flavour, restored.note_, restored.engine_) == ("spicy", {"a": 1}, model.engine_)
    assert restored._itself is restored
    with pytest.raises(TypeError, match="pickle"):
        save(model, path)
    forest = copy.deepcopy(small_forest[1])
    forest.estimators_[1].note_ = 7
    assert pickle.loads(pickle.dumps(forest)).estimators_[1].note_ == 7


def test_pickle_names_nothing_private(small_forest):
    texts = {
        text for _, text, _ in pickletools.genops(pickle.dumps(small_forest[1])) if isinstance(text, str)
    }
    assert {text for text in texts if text.startswith(("gputree", "_sampl"))} == {"gputree"}


def test_a_pickle_older_than_a_parameter_gets_its_default():
    state = DecisionTreeClassifier(ccp_alpha=1).__getstate__()
    del state["attributes"]["ccp_alpha"]
    model = object.__new__(DecisionTreeClassifier)
    model.__setstate__(state)
    assert model.get_params() == DecisionTreeClassifier().get_params()
    with pytest.raises(ValueError, match="upgrade"):
        model.__setstate__(state | {"format": container.VERSION + 1})


def test_equal_models_give_equal_bytes(backend, path):
    X, y = mixed_table()
    contents = []
    for weights, options in [
        ({"no": 1, "yes": 2, "it's": 3}, {"engine": "array", "n_jobs": 1}),
        ({"it's": 3, "yes": 2, "no": 1}, {"n_jobs": 2, **backend}),
    ]:
        save(RandomForestClassifier(3, class_weight=weights, random_state=0, **options).fit(X, y), path)
        contents.append(path.read_bytes())
    save(load(path), path)
    assert contents[0] == contents[1] == path.read_bytes()


def test_a_failed_save_leaves_the_old_file(small_forest, path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    with pytest.raises(NotFittedError):
        save(DecisionTreeClassifier(), path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.gputree"):
        save(small_forest[1], path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_saving_again_keeps_permissions_and_links(small_forest, path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    save(small_forest[1], link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same_models(load(path), small_forest[1])


def resealed(content):
    """With a matching checksum, so that damage gets past it."""
    return content[:12] + zlib.crc32(content[32:]).to_bytes(4, "little") + content[16:]


def with_json(text):
    return resealed(container.PREFIX.pack(container.MAGIC, 1, 0, len(text), 0) + text)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "not a gputree model"),
        (lambda content: pickle.dumps(list(range(99))), "not a gputree model"),
        (lambda content: content[:-1], "truncated"),
        (lambda content: content + b"\0", "oversized"),
        (lambda content: content[:-9] + b"?" + content[-8:], "checksum"),
        (lambda content: content[:8] + b"\x63" + content[9:], "format 99.*upgrade"),
        (lambda content: with_json(b'{"$array":["<f8",[1000000000000]]}'), "oversized"),
        (lambda content: with_json(b'{"$array":["|O",[0]]}'), "malformed"),
        (lambda content: with_json(b"[" * 100_000), "malformed"),
        (lambda content: with_json(b'{"estimator":"base"}'), "not one of"),
    ],
)
def test_damaged_files_are_refused(small_forest, path, damage, message):
    save(small_forest[1], path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=f"Cannot load.*{message}"):
        load(path)


@pytest.mark.parametrize("by_node", [False, True])
def test_no_link_can_change_unnoticed(by_node):
    tree = gputree.DecisionTreeRegressor().fit(np.arange(7)[:, None], np.arange(7)).tree_
    nodes = range(tree.node_count)
    for name in ["children_right"] if by_node else ["children_left", "children_right"]:
        links = getattr(tree, name)
        changes = [{a: link} for a in nodes for link in range(-2, tree.node_count + 1) if link != links[a]]
        changes += [{a: links[b], b: links[a]} for a in nodes for b in nodes if links[a] != links[b]]
        for change in changes:
            record = tree_record(tree, by_node=by_node)
            record[name][list(change)] = list(change.values())
            with pytest.raises(ValueError, match="cycle"):
                read_tree(record, tree.n_classes, np.array([0]), np.array([False]))


def test_a_tree_that_could_not_be_loaded_is_not_saved(path):
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    model.tree_ = replace(model.tree_, children_right=np.array([0, -1, -1]))
    with pytest.raises(ValueError, match="cycle"):
        save(model, path)
    assert not path.exists()
    with pytest.raises(ValueError, match="cycle"):
        pickle.dumps(model)


def test_a_pickle_resets_the_unused_fields_of_an_edited_tree():
    model = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    model.tree_ = replace(model.tree_, threshold=model.tree_.threshold + 1)
    assert pickle.loads(pickle.dumps(model)).tree_.threshold.tolist() == [1.5, -2, -2]


@pytest.mark.parametrize(
    ("name", "node", "value", "message"),
    [
        ("feature", 0, 1, "does not exist"),
        ("feature", 0, -2, "does not exist"),
        ("feature", -1, 0, "a leaf has"),
        ("threshold", -1, np.nan, "a leaf has"),
        ("threshold", 0, np.nan, "threshold is out"),
        ("gap", (0, 0), -np.inf, "threshold is out"),
        ("category_counts", -1, 1, "impossible size"),
        ("missing_go_to_left", -1, 2, "neither 0 nor 1"),
        ("value", -1, np.inf, "not a number"),
        ("impurity", 1, np.nan, "not a number"),
        ("children_right", 3, 5, "cycle"),
    ],
)
def test_a_damaged_pickle_is_refused(name, node, value, message):
    forest = RandomForestClassifier(2, bootstrap=False).fit([[0], [1]], [0, 1])
    state = forest.__getstate__()
    trees = state["fitted"]["batches"][0]["trees"]
    trees[name][node] = value
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier().__setstate__(state)


@pytest.mark.filterwarnings("ignore")
def test_fuzzed_files_are_refused_or_safe(small_forest, path):
    X, forest = small_forest
    save(forest, path)
    content, random, n_loaded = path.read_bytes(), np.random.default_rng(0), 0
    text_end = 32 + container.PREFIX.unpack(content[:32])[3]
    for trial in range(800):
        mutant = bytearray(content)
        if trial % 2:
            mutant[random.integers(text_end)] = random.choice(list(b'0129-e."[]{},$'))
        else:
            mutant[random.integers(text_end, len(content))] = random.choice([0, 1, 2, 7, 127, 128, 255])
        path.write_bytes(resealed(bytes(mutant)))
        try:
            model = load(path)
        except ValueError:
            continue
        n_loaded += 1
        for member in model.estimators_:
            tree = member.tree_
            assert tree.feature.max() < X.shape[1]
            assert sorted([0, *tree.children_left, *tree.children_right])[-tree.node_count :] == [
                *range(tree.node_count)
            ]
            assert export_text(member).count("class: ") == tree.n_leaves
    assert 50 < n_loaded < 750


# A file holds only seeds, and these are drawn again from them.
VERSION_1_SAMPLES = [
    [int(row) for row in rows.split()]
    for rows in (
        "1 5 5 7 7 10 13 15 15 15 17 19 22 22 23 23 24 24 24 26 26 28 28 28 29 32 32 35 37 38",
        "0 3 3 3 3 6 7 10 12 15 15 16 18 19 21 22 22 22 23 26 26 27 28 33 34 34 35 36 37 38",
        "0 1 2 3 3 4 5 5 5 7 8 9 13 15 16 17 18 21 23 26 28 28 28 29 32 34 35 36 36 38",
    )
]


@pytest.mark.parametrize("name", ["tree.gputree", "regressor.gputree", "forest.gputree", "forest.pickle"])
def test_version_1_still_opens(name):
    """These files stand for the ones that users keep. Never write them again."""
    file = FIXTURES / "version-1" / name
    model = load(file) if file.suffix == ".gputree" else pickle.loads(file.read_bytes())
    X, expected = (pd.read_parquet(file.with_name(f"{part}.parquet")) for part in ("rows", "predictions"))
    assert model.predict(X).tolist() == [np.asarray(row).tolist() for row in expected[file.stem]]
    assert (model.max_depth, model.feature_names_in_.tolist()) == (4, X.columns.tolist())
    if file.stem == "forest":
        assert model.class_weight == {"no": 2.0, "it's": 1, "yes": 1}
        assert model.oob_decision_function_.shape == (len(X), 3)
        assert [rows.tolist() for rows in model.estimators_samples_] == VERSION_1_SAMPLES


@pytest.mark.parametrize("name", ["tree.gputree", "forest.gputree", "forest.pickle"])
def test_version_1_was_grown_without_a_charge(name):
    file = FIXTURES / "version-1" / name
    model = load(file) if file.suffix == ".gputree" else pickle.loads(file.read_bytes())
    members = getattr(model, "estimators_", [model])
    assert {each.get_params()["category_penalty"] for each in [model, *members]} == {0}
    assert all((member.tree_.credit == 1).all() for member in members)


@pytest.mark.parametrize("name", ["tree.gputree", "forest.gputree", "forest.pickle"])
def test_version_2_still_opens(name):
    """Never write these again either."""
    file = FIXTURES / "version-2" / name
    model = load(file) if file.suffix == ".gputree" else pickle.loads(file.read_bytes())
    X = pd.read_parquet(file.with_name("rows.parquet"))
    with np.load(file.with_name("expected.npz")) as expected:
        np.testing.assert_array_equal(model.predict(X), expected[f"{file.stem}.predictions"])
        np.testing.assert_array_equal(model.predict(X.assign(city=X.city.str.upper())), model.predict(X))
        np.testing.assert_allclose(model.feature_importances_, expected[f"{file.stem}.importances"], 1e-12)
    assert model.category_penalty == 1.3
    assert [column.held_as for column in model.schema_.columns] == [None, None, "bytes", "time", "digits"]


def test_a_pickle_of_version_4_still_opens():
    """Nor this one, which holds version 3's forest by node and in batches."""
    model = pickle.loads((FIXTURES / "version-4" / "forest.pickle").read_bytes())
    with np.load(FIXTURES / "version-3" / "expected.npz") as expected:
        X = pd.read_parquet(FIXTURES / "version-2" / "rows.parquet")
        np.testing.assert_array_equal(model.predict(X), expected["predictions"])
        np.testing.assert_array_equal(model.estimators_samples_, expected["samples"])


@pytest.mark.parametrize("name", ["forest.gputree", "forest.pickle"])
def test_version_3_still_opens(name):
    """Nor these. The forest of version 2 grew more trees, so it has both kinds of bootstrap."""
    file = FIXTURES / "version-3" / name
    model = load(file) if file.suffix == ".gputree" else pickle.loads(file.read_bytes())
    with np.load(file.with_name("expected.npz")) as expected:
        X = pd.read_parquet(FIXTURES / "version-2" / "rows.parquet")
        np.testing.assert_array_equal(model.predict(X), expected["predictions"])
        np.testing.assert_array_equal(model.estimators_samples_, expected["samples"])
        earlier = load(FIXTURES / "version-2" / "forest.gputree").estimators_samples_
        np.testing.assert_array_equal(earlier, expected["samples"][: len(earlier)])
    distinct = [len(set(rows)) for rows in model.estimators_samples_]
    assert [member.tree_.n_node_samples[0] for member in model] == distinct


def old_pickle(name):
    return (FIXTURES / "version-1" / f"{name}.pickle").read_bytes()


def words_in(pickled):
    return {argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)}


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_pickled_before_its_arrays_were_made_still_opens(criterion):
    pickled = old_pickle(f"{criterion}-tree")
    assert {"_left_children", "_gaps", "_offsets", "_class_shares", "_class_impurity"} <= words_in(pickled)
    with np.load(FIXTURES / "version-1" / "tree-arrays.npz") as arrays:
        expected = Tree(**{key.split(".")[1]: arrays[key] for key in arrays if key.startswith(criterion)})
    assert_same_tree(pickle.loads(pickled), expected)


def test_pickled_results_still_open():
    split, candidates, explanation, schema = (
        pickle.loads(old_pickle(name)) for name in ("split", "candidates", "explanation", "schema")
    )
    assert (split.feature, split.missing_go_to_left, split.left_categories) == (1, False, ("Lima",))
    assert (split.threshold, split.gain) == pytest.approx((np.nan, 0.35625), nan_ok=True)
    assert candidates.thresholds.tolist() == [1.5, 2.5, 3.5]
    assert candidates.gains.tolist() == pytest.approx([1 / 6, 1 / 2, 1 / 6])
    assert str(explanation) == "  if city != Lima\n and age <= 60\nthen no (leaf 3, 3 training rows; no: 3)"
    assert explanation.counts == {"maybe": 0, "no": 3, "yes": 0}
    assert schema == Schema((Column(), Column("category", ("Lima", "Oslo", "Rome"))), ("age", "city"))
    assert schema.n_categories().tolist() == [0, 3]


def test_a_file_in_the_wrong_mode_or_its_content(tmp_path):
    save(model := gputree.DecisionTreeRegressor().fit([[0]], [0]), path := tmp_path / "model")
    with open(path, "rb") as file, pytest.raises(TypeError, match="in mode 'rb'"):
        save(model, file)
    with open(path, "ab") as file, pytest.raises(TypeError, match="in mode 'ab'"):
        load(file)
    with pytest.raises(TypeError, match="Wrap it in"):
        load(path.read_bytes())
