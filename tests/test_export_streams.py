"""save and load with open files."""

import gzip
import io
import os
import tempfile
import tracemalloc
from functools import partial

import pytest
from samples import mixed_table

from gputree import DecisionTreeClassifier, RandomForestClassifier, load, save
from gputree.storage import container


class Trickle(io.RawIOBase):
    """Cannot seek, and moves a few bytes at a time, as an unbuffered pipe may."""

    def __init__(self, content=b""):
        self.inner = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:13])

    def write(self, chunk):
        return self.inner.write(chunk[:13])


@pytest.fixture(scope="module")
def models():
    X, y = mixed_table(40)
    options = {"max_depth": 3, "random_state": 0, "engine": "array"}
    return [DecisionTreeClassifier(**options).fit(X, y), RandomForestClassifier(2, **options).fit(X, y)]


def as_bytes(model):
    save(model, buffer := io.BytesIO())
    return buffer.getvalue()


def test_an_open_file_gets_the_bytes_of_a_path(models, tmp_path):
    class Sink(list):
        write = list.append  # returns None

    save(models[1], tmp_path / "model")
    save(models[1], trickle := Trickle())
    save(models[1], sink := Sink())
    content = (tmp_path / "model").read_bytes()
    assert content == as_bytes(models[1]) == trickle.inner.getvalue() == b"".join(sink)
    X, _ = mixed_table(40)
    assert load(Trickle(content)).predict_proba(X).tolist() == models[1].predict_proba(X).tolist()


@pytest.mark.parametrize("opener", [open, partial(open, buffering=0), gzip.open])
def test_models_share_a_file_with_each_other_and_with_other_data(models, opener, tmp_path):
    with opener(tmp_path / "bundle", "wb") as file:
        file.write(b"head")
        for model in models:
            save(model, file)
        file.write(b"tail")
    with opener(tmp_path / "bundle", "rb") as file:
        assert file.read(4) == b"head"
        assert [as_bytes(load(file)) for _ in models] == list(map(as_bytes, models))
        assert file.read() == b"tail"
        with pytest.raises(ValueError, match=r"bundle.*position is at its end"):
            load(file)


@pytest.mark.parametrize("sizes", [(2**30, 0), (0, 2**30), (2**64 - 1, 2**64 - 1)])
def test_a_stream_is_not_trusted_about_its_size(sizes):
    stream = io.BufferedReader(Trickle(container.PREFIX.pack(container.MAGIC, 1, 0, *sizes) + bytes(99)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="open file: it is truncated, with 131 bytes"):
            load(stream)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(os.name != "posix", reason="needs a pipe that does not block")
def test_a_full_pipe_is_not_taken_for_a_saved_model(models):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe, pytest.raises(BlockingIOError):
        for _ in range(10_000):
            save(models[1], pipe)


def test_only_binary_files_are_taken(models):
    with tempfile.NamedTemporaryFile("w+") as wrapped:
        for wrong, found in [(io.StringIO(), "text mode"), (wrapped, "text mode"), (None, "NoneType")]:
            with pytest.raises(TypeError, match=f"binary file.*'wb'.*{found}"):
                save(models[0], wrong)
            with pytest.raises(TypeError, match=f"binary file.*'rb'.*{found}"):
                load(wrong)
