import enum
import typing

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.protocol import messages, wire
from feedline.protocol.record import Seconds, Whole

KINDS = messages.Message.__subclasses__()
LEAVES = {
    Seconds: st.floats(0, 1e9),
    Whole: st.integers(0, 2**63 - 1),
    int: st.integers(0, 2**63 - 1),
    float: st.floats(allow_nan=False),
    str: st.text(st.characters(), max_size=8),
    bytes: st.binary(max_size=8),
    bool: st.booleans(),
    type(None): st.none(),
}


def values_of(hint):
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint in LEAVES:
        return LEAVES[hint]
    if origin is typing.Literal or isinstance(hint, enum.EnumType):
        return st.sampled_from(parts or hint)
    if origin is list:
        return st.lists(values_of(parts[0]), max_size=3)
    if origin:
        return (st.tuples if origin is tuple else st.one_of)(*map(values_of, parts))
    return st.builds(hint, **{name: values_of(each) for name, each in hint.__annotations__.items()})


def sent(*parts):
    return msgpack.packb([wire.VERSION, "feedline", parts])


any_message = st.one_of(list(map(values_of, KINDS)))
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
    assert refused_or_faithful(sent(kind.__name__, *fields))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 100_000,
        sent("Bye", -1),
        sent("Bye", True),
        sent("Bye", 2**63),
        sent("Bye", 1, 2),
        sent("Want", 1, [[1, 2, 3]], [], [], []),
        sent("Open", 1, b"bytes", "{}", 0, 0, "", "", ""),
        sent("Nonsense"),
        sent("Poll", 1, [["worker", float("nan"), 0.0]]),
        sent("Lost", "worker", "bored", "", []),
        sent("SomeRows", 1, 0, "text"),
        sent("Hello", "worker", "seat", "1", 1, ""),
    ],
    ids=range(14),
)
def test_known_kinds_of_nonsense_are_refused(data):
    with pytest.raises(wire.Malformed):
        wire.decode(data)


def test_a_file_name_that_is_not_unicode_survives_beside_bytes_and_records():
    message = messages.BadSamples(1, [messages.BadFile(2, 0, 2, "caf\udce9.jpg is empty")], [])
    assert wire.decode(wire.encode(message)) == message
    message = messages.TablePart("\udce9", 1, 2, 0, b"\xff\0")
    assert wire.decode(wire.encode(message)) == message


def test_peers_of_version_1_and_of_this_version_can_each_tell_the_other_by_its_messages():
    pytest.raises(wire.WrongVersion, wire.decode, msgpack.packb([1, "Bye", 7])).match("version 1 .* Install the same")
    version, name, *_ = msgpack.unpackb(wire.encode(messages.Refused("", "")), max_map_len=0)  # As version 1 reads it.
    assert (version, type(name)) == (2, str)


@pytest.mark.parametrize("name", ["plain", "caf\udce9"])
def test_a_name_may_be_one_of_numpys_strings(name):
    assert wire.decode(wire.encode(messages.AskTable(np.str_(name), 0))) == messages.AskTable(name, 0)
