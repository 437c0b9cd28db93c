import pytest
from hypothesis import given
from hypothesis import strategies as st

from orca_runner.sidecar.keys import MaskedStream, Masks, swap

KEY = "made-up/key-made"
MASKS = Masks([("one", KEY), ("two", KEY + "-longer"), ("three", "ollama")])


def masked(chunks):
    stream = MaskedStream(MASKS)
    return b"".join(map(stream.feed, chunks)) + stream.end()


PIECES = st.sampled_from([KEY, KEY + "-longer", KEY[:7], KEY[4:], "m", "-long", " "])


@given(st.lists(PIECES, max_size=8), st.integers(1, 30))
def test_a_body_is_masked_the_same_however_it_is_split(pieces, size):
    body = "".join(pieces).encode() + b"."
    result = masked([body[at : at + size] for at in range(0, len(body), size)])
    assert result == MASKS.apply(body)
    assert KEY.encode() not in result


@pytest.mark.parametrize("spelling", [KEY, KEY.replace("/", "\\/"), KEY.replace("/", "%2F")])
def test_an_escaped_key_is_masked_too(spelling):
    assert masked([f"bad key {spelling}".encode()]) == b"bad key one"


def test_a_whole_event_is_never_held_back():
    assert MaskedStream(MASKS).feed(b"data: made\n\n") == b"data: made\n\n"


def test_a_body_that_stops_inside_a_key_loses_that_part_but_keeps_a_chance_likeness():
    assert masked([b"key: " + KEY[:-1].encode()]) == b"key: "
    assert masked([b"home made"]) == b"home made"


def test_a_local_servers_stand_in_key_is_ordinary_text():
    assert masked([b"run ollama serve"]) == b"run ollama serve"


def test_a_swapped_value_is_not_swapped_again():
    assert swap("Bearer p1 p10", {"p1": "p10", "p10": "real"}) == "Bearer p10 real"
