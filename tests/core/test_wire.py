import dataclasses

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.protocol import messages, wire

KINDS = [kind for kind in vars(messages).values() if dataclasses.is_dataclass(kind)]
LEAVES = {
    float: st.floats(0, 1e9),
    int: st.integers(0, 2**63 - 1),
    str: st.text(st.characters(), max_size=8),
    type(None): st.none(),
}


def values_of(hint):
    parts = [values_of(part) for part in getattr(hint, "__args__", ())]
    origin = getattr(hint, "__origin__", None)
    if origin is list:
        return st.lists(parts[0], max_size=3)
    if origin is tuple:
        return st.tuples(*parts).map(list)
    return st.one_of(parts) if parts else LEAVES[hint] if hint in LEAVES else st.from_type(hint)


any_message = st.one_of([st.builds(kind, *(values_of(f.type) for f in dataclasses.fields(kind))) for kind in KINDS])
junk = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=3) | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


def refused_or_faithful(data):
    try:
        message = wire.decode(data)
    except wire.Malformed:
        return True
    return wire.decode(wire.encode(message)) == message


@settings(max_examples=300)
@given(any_message)
def test_every_message_survives_the_wire(message):
    assert wire.decode(wire.encode(message)) == message


@settings(max_examples=300)
@given(any_message, st.data())
def test_damaged_bytes_are_refused_or_are_a_valid_message(message, data):
    damaged = bytearray(wire.encode(message))
    with pytest.raises(wire.Malformed):
        wire.decode(bytes(damaged[: data.draw(st.integers(0, len(damaged) - 1))]))
    damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    assert refused_or_faithful(bytes(damaged))


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(KINDS), st.lists(junk, max_size=5))
def test_arbitrary_fields_are_refused_or_are_a_valid_message(kind, fields):
    assert refused_or_faithful(msgpack.packb([wire.VERSION, kind.__name__, *fields]))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 100_000,
        msgpack.packb([wire.VERSION, "Bye", -1]),
        msgpack.packb([wire.VERSION, "Bye", True]),
        msgpack.packb([wire.VERSION, "Bye", 2**63]),
        msgpack.packb([wire.VERSION, "Bye", 1, 2]),
        msgpack.packb([wire.VERSION, "Want", 1, [[1, 2, 3]], [], [], []]),
        msgpack.packb([wire.VERSION, "Open", 1, b"bytes", "{}", 0, 0, "", "", ""]),
        msgpack.packb([wire.VERSION, "Nonsense"]),
    ],
    ids=range(10),
)
def test_known_kinds_of_nonsense_are_refused(data):
    with pytest.raises(wire.Malformed):
        wire.decode(data)
