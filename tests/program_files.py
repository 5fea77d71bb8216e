"""Takes exported programs' files apart, changes them, and puts them together with a new checksum.

It follows `docs/reference/program-file.md`, and uses none of the reader's or the writer's code.
"""

import io
import json
import struct

from xxhash import xxh3_128

from flowjit.export import load, save

HEADER = struct.Struct("<12sIQQ32x")


def saved(program, **options):
    save(program, file := io.BytesIO(), **options)
    return file.getvalue()


def loaded(data, **options):
    return load(io.BytesIO(data), **options)


def parts(data):
    """The description's lines as Python values, and the bytes of all the blocks."""
    length = HEADER.unpack_from(data)[3]
    lines = [json.loads(line) for line in data[64 : 64 + length].split(b"\n")]
    return lines, data[64 + length + -length % 64 : -16]


def assembled(lines, blocks=b"", version=1):
    """A line that is `bytes` is taken as it is."""
    text = b"\n".join(x if isinstance(x, bytes) else json.dumps(x).encode() for x in lines)
    body = text + bytes(-len(text) % 64) + blocks
    data = HEADER.pack(b"\x89FLOWJIT\r\n\x1a\n", version, len(body) + 80, len(text)) + body
    return data + xxh3_128(data).digest()


def places(value):
    """Each list or dict under `value`, with each of its keys."""
    keys = range(len(value)) if isinstance(value, list) else value
    for key in list(keys) if isinstance(value, list | dict) else ():
        yield value, key
        yield from places(value[key])


def found(lines, key):
    """The values under `key`, anywhere in the lines."""
    return [owner[own] for owner, own in places(lines) if own == key]
