"""The bytes of a model file: typed values as JSON, then raw arrays. See docs/model-format.md."""

import json
import math
import re
import struct
import zlib
from collections.abc import Callable, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from errno import EAGAIN
from fractions import Fraction
from io import RawIOBase
from typing import Any, BinaryIO
from uuid import UUID

import numpy as np

VERSION = 4
MAGIC = b"\x89gputree"
PREFIX = struct.Struct("<8sIIQQ")  # magic, version, CRC-32 of what follows, JSON length, arrays' length
DTYPE = re.compile(r"\|(b1|[iu]1|S[1-9]\d*)|<([iu][248]|f[248]|U[1-9]\d*|[mM]8\[\w+\])")
CHUNK = 2**20  # the most bytes that one call reads or writes
GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

# Types that one string describes: tag, type, to text, from text. A subclass comes before its base.
TEXTUAL: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "$float": (float, float.__repr__, float),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$decimal": (Decimal, str, Decimal),
    "$uuid": (UUID, str, UUID),
    "$datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "$date": (date, date.isoformat, date.fromisoformat),
    "$time": (time, time.isoformat, time.fromisoformat),
}


def check_version(version: int) -> None:
    if version > VERSION:
        raise ValueError(
            f"it is in format {version}, and this release reads up to {VERSION}; upgrade gputree"
        )
    if version < 1:
        raise ValueError(f"there is no format {version}")


def pack(content: Any) -> list[Any]:
    """The pieces of the file, in order."""
    writer = _Writer()
    text = _json(writer.encode(content)).encode("ascii")
    text += b" " * (-len(text) % 8)
    checksum = zlib.crc32(text)
    for piece in writer.pieces:
        checksum = zlib.crc32(piece, checksum)
    return [PREFIX.pack(MAGIC, VERSION, checksum, len(text), writer.size), text, *writer.pieces]


def write_pieces(pieces: list[Any], file: BinaryIO) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            chunk = bytes(rest[:CHUNK])
            count = file.write(chunk)  # an unbuffered file may take only a part, and some objects do not say
            if count is None and isinstance(file, RawIOBase):
                raise BlockingIOError(EAGAIN, "The file is full for now. Save to one in blocking mode.")
            rest = rest[len(chunk) if count is None else count :]


def unpack(file: BinaryIO) -> tuple[int, Any]:
    """Read one model's version and content, and no further. Nothing is allocated on the file's word alone."""
    prefix = _read(file, PREFIX.size)
    if not prefix:
        raise ValueError("it is not a gputree model file: it is empty, or its position is at its end")
    if len(prefix) < PREFIX.size or not prefix.startswith(MAGIC):
        raise ValueError("it is not a gputree model file, or its start is damaged")
    _, version, checksum, text_size, arrays_size = PREFIX.unpack(prefix)
    check_version(version)
    text, arrays = _read(file, text_size), np.frombuffer(_read(file, arrays_size), np.uint8)
    declared, actual = PREFIX.size + text_size + arrays_size, PREFIX.size + len(text) + len(arrays)
    if actual < declared:
        raise ValueError(f"it is truncated, with {actual:,} bytes where it declares {declared:,}")
    if zlib.crc32(arrays.data, zlib.crc32(text)) != checksum:
        raise ValueError("it is corrupt: the checksum does not match")
    reader = _Reader(arrays)
    content = json.loads(text, object_hook=reader.decode)
    if reader.position != arrays_size:
        raise ValueError("it is oversized, with bytes that belong to no array")
    return version, content


def _read(file: BinaryIO, size: int) -> bytearray:
    """The next ``size`` bytes, or all that are left. Memory grows only as they arrive."""
    content = bytearray()
    while len(content) < size and (chunk := file.read(min(size - len(content), CHUNK))):
        content += chunk
    return content


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self.size = 0

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple | range):
            return {"$tuple": self.encode(list(value))}
        if isinstance(value, Set):
            return {"$set": self.encode(sorted(value, key=repr))}
        if isinstance(value, dict):
            if all(type(key) is str and not key.startswith("$") for key in value):
                return {key: self.encode(value[key]) for key in sorted(value)}
            return {"$dict": [self.encode([key, value[key]]) for key in sorted(value, key=repr)]}
        if isinstance(value, np.str_ | np.bytes_):  # an empty one has no array type
            return self.encode(value.item())
        if isinstance(value, np.generic):
            return {"$scalar": self._array(np.asarray(value))}
        if isinstance(value, np.random.RandomState):
            return {"$random_state": self.encode(value.get_state(legacy=False))}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0):  # only pandas' times do
            return self.encode(value.asm8)
        if isinstance(value, timedelta):
            return {"$timedelta": value // timedelta.resolution}
        if isinstance(value, Fraction):
            return {"$fraction": [value.numerator, value.denominator]}
        for tag, (base, to_text, _) in TEXTUAL.items():
            if isinstance(value, base):
                return {tag: to_text(value)}
        raise TypeError(f"A model file cannot hold {value!r}, of type {kind.__name__}. Use pickle instead.")

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            return {"$objects" if array.dtype.kind == "O" else "$strings": self.encode(array.tolist())}
        array = array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)
        if not DTYPE.fullmatch(array.dtype.str):
            raise TypeError(f"A model file cannot hold values of type {array.dtype}. Use pickle instead.")
        padding = bytes(-array.nbytes % 8)
        self.pieces += [array.reshape(-1).view(np.uint8), padding]
        self.size += array.nbytes + len(padding)
        return {"$array": [array.dtype.str, list(array.shape)]}


class _Reader:
    """Decodes JSON objects as the parser closes them, which is the order that the arrays lie in."""

    def __init__(self, arrays: np.ndarray) -> None:
        self.arrays, self.position = arrays, 0

    def decode(self, item: dict[str, Any]) -> Any:
        if not any(key.startswith("$") for key in item):
            return item
        ((tag, body),) = item.items()
        match tag, body:
            case "$array", [str(dtype), list(shape)] if DTYPE.fullmatch(dtype):
                return self._array(np.dtype(dtype), shape)
            case "$scalar", np.ndarray(ndim=0):
                return body[()]
            case "$objects", list():
                return np.fromiter(body, object, len(body))
            case "$strings", list() if all(isinstance(text, str) for text in body):
                return np.array(body, np.dtypes.StringDType())
            case "$tuple", list():
                return tuple(body)
            case "$set", list():
                return set(body)
            case "$dict", list():
                return dict(body)
            case "$timedelta", int():
                return timedelta(microseconds=body)
            case "$fraction", [int(numerator), int(denominator)]:
                return Fraction(numerator, denominator)
            case "$random_state", {"bit_generator": str(name)} if name in GENERATORS:
                # NumPy trusts these positions in a generator's buffer.
                if not (0 <= body["state"].get("pos", 0) <= 624 and 0 <= body.get("buffer_pos", 0) <= 4):
                    raise ValueError("a random state is out of range")
                generator = np.random.RandomState(getattr(np.random, name)(0))
                generator.set_state(body)
                return generator
            case _, str() if tag in TEXTUAL:
                return TEXTUAL[tag][2](body)
        raise ValueError(f"a value tagged {tag[:20]!r} is malformed")

    def _array(self, dtype: np.dtype, shape: list[int]) -> np.ndarray:
        if len(shape) > 3 or not all(
            type(length) is int and 0 <= length <= len(self.arrays) for length in shape
        ):
            raise ValueError("an array is oversized, or its shape is malformed")
        size = math.prod(shape) * dtype.itemsize
        raw = self.arrays[self.position : self.position + size]
        self.position += size + -size % 8
        if len(raw) < size:
            raise ValueError("an array is oversized: it runs past the end of the file")
        if dtype.kind == "U" and raw.view("<u4").max(initial=0) > 0x10FFFF:
            raise ValueError("an array of text is not Unicode")
        return raw.view(dtype).reshape(shape).astype(dtype.newbyteorder("="))
