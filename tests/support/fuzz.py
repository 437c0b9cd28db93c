"""Hypothesis for the whole suite: seeded and short, or with `--hypothesis-profile=long` fresh and long."""

import json
from itertools import pairwise

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

_EVERYDAY = 100
_USUAL = {"database": None, "deadline": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("everyday", max_examples=_EVERYDAY, derandomize=True, **_USUAL)
settings.register_profile("long", max_examples=30 * _EVERYDAY, derandomize=False, print_blob=True, **_USUAL)


def examples(everyday, *, shrink=True):
    """For a test that needs more or fewer than most. The long run scales it like the others."""
    phases = list(Phase) if shrink else [Phase.explicit, Phase.generate]
    return settings(max_examples=everyday * settings().max_examples // _EVERYDAY, phases=phases)


ODD_TEXTS = [
    *("", " ", "x", "\0", "\n", "\r\n", "\x1b[31m", "é☃\U0001f600", "\ud800", "\udcff", "\ufeff", "x" * 5000),
    *(
        "/",
        "..",
        "../../x",
        "-x",
        "=",
        "a=b",
        "{",
        "%s{0}",
        "${A}",
        "http://[",
        "http://a:x",
        "0" * 40,
        "9" * 5000,
    ),
]
ODD_VALUES = st.sampled_from(
    [
        *(
            None,
            True,
            False,
            0,
            1,
            -1,
            7,
            2**31,
            2**63,
            10**30,
            10**400,
            0.5,
            1e308,
            float("nan"),
            float("inf"),
        ),
        *([], {}, [None], [[]], [{}], ["x"], [1, 2], {"": None}, {"type": []}, {"a": {"b": 1}}, *ODD_TEXTS),
    ]
)


def text_of(*pieces, most=12):
    """Text or bytes made of the pieces that a parser tells apart."""
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


@st.composite
def chunks_of(draw, data):
    cuts = draw(st.lists(st.integers(0, len(data)), max_size=8).map(sorted) | st.just(range(len(data))))
    return [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]


@st.composite
def spoiled_bytes(draw, data):
    """With a few stretches cut out, doubled, or replaced by noise."""
    noise = st.binary(max_size=4) | st.sampled_from(
        [b"\n", b"\r", b"\0", b'"', b"\\", b"\xff" * 4, b"\xc0\x0c"]
    )
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.randoms(use_true_random=True)).randint(0, len(data))
        end = start + draw(st.sampled_from([0, 1, 2, 4, 30, len(data)]))
        data = data[:start] + draw(noise | st.just(data[start:end] * 2)) + data[end:]
    return data


@st.composite
def spoiled_json(draw, document):
    """A copy with a few values, at any depth, removed or replaced by odd ones or by others of its own."""
    top = [json.loads(json.dumps(document))]
    for _ in range(draw(st.integers(1, 3))):
        places, random = list(_places(top)), draw(st.randoms(use_true_random=True))
        (holder, key), (other, other_key) = random.choice(places), random.choice(places)
        how = draw(st.sampled_from(["odd", "odd", "odd", "own", "gone"]))
        if how == "gone" and holder is not top:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(other[other_key] if how == "own" else draw(ODD_VALUES)))
    return top[0]


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)
