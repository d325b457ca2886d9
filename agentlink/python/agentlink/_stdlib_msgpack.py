"""The part of MessagePack that the wire uses, for a Python that lacks the msgpack package."""

import struct
from typing import Any

# The formats whose first byte is followed by one number: a value, a length or a count.
_UINTS = {0xCC: ">B", 0xCD: ">H", 0xCE: ">I", 0xCF: ">Q"}
_INTS = {0xD0: ">b", 0xD1: ">h", 0xD2: ">i", 0xD3: ">q"}
_FLOATS = {0xCB: ">d", 0xCA: ">f"}
_BINS = {0xC4: ">B", 0xC5: ">H", 0xC6: ">I"}
_STRS = {0xD9: ">B", 0xDA: ">H", 0xDB: ">I"}
_ARRAYS = {0xDC: ">H", 0xDD: ">I"}
_MAPS = {0xDE: ">H", 0xDF: ">I"}
_NUMBERED = {
    first: struct.Struct(layout)
    for first, layout in (_UINTS | _INTS | _FLOATS | _BINS | _STRS | _ARRAYS | _MAPS).items()
}
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}


def _shortest(formats: dict[int, str], number: float) -> bytes:
    for first in formats:
        try:
            return bytes([first]) + _NUMBERED[first].pack(number)
        except struct.error:
            continue
    raise OverflowError("an integer does not fit in 64 bits")


def _head(small: int, room: int, formats: dict[int, str], number: int) -> bytes:
    return bytes([small + number]) if number < room else _shortest(formats, number)


def packb(value: Any) -> bytes:
    if value is None:
        return b"\xc0"
    if isinstance(value, str):
        data = value.encode()
        return _head(0xA0, 32, _STRS, len(data)) + data
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        if value >= 0:
            return _head(0, 128, _UINTS, value)
        return bytes([value & 0xFF]) if value >= -32 else _shortest(_INTS, value)
    if isinstance(value, float):
        return _shortest(_FLOATS, value)
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        return _shortest(_BINS, len(data)) + data
    if isinstance(value, list | tuple):
        return _head(0x90, 16, _ARRAYS, len(value)) + b"".join(map(packb, value))
    if isinstance(value, dict):
        pairs = (packb(key) + packb(item) for key, item in value.items())
        return _head(0x80, 16, _MAPS, len(value)) + b"".join(pairs)
    raise TypeError(f"can not serialize {type(value).__name__!r} object")


def _unpack(data: bytes, at: int) -> tuple[Any, int]:
    first = data[at]
    at += 1
    if first < 0x80 or first >= 0xE0:
        return (first if first < 0x80 else first - 0x100), at
    if first in _CONSTANTS:
        return _CONSTANTS[first], at
    if first < 0xC0:
        number = first & (0x1F if first >= 0xA0 else 0x0F)
    elif layout := _NUMBERED.get(first):
        (number,) = layout.unpack_from(data, at)
        at += layout.size
    else:
        raise ValueError(f"MessagePack type {first:#x} is not on the wire")

    if 0xA0 <= first < 0xC0 or first in _STRS:
        return data[at : at + number].decode(), at + number
    if first in _BINS:
        return data[at : at + number], at + number
    is_map = first < 0x90 or first in _MAPS
    if not (first < 0xA0 or is_map or first in _ARRAYS):
        return number, at
    items = []
    for _ in range(2 * number if is_map else number):
        item, at = _unpack(data, at)
        items.append(item)
    return (dict(zip(items[::2], items[1::2], strict=True)) if is_map else items), at


def unpackb(data: bytes) -> Any:
    return _unpack(data, 0)[0]
