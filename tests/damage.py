"""Ways to damage a text or a document with what hypothesis draws."""

import copy
import math

from hypothesis import strategies as st

from vla.errors import HoneError

ODD = [None, True, 0, -1, 3, 0.5, 1e300, 10**30, math.nan, math.inf, "", " ", "x", "0", "${a}"]
VALUES = st.recursive(
    st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(ODD), inner),
    max_leaves=4,
)
SPLINTERS = st.sampled_from([*"\0\t\r\n ,;:-#&*!|>'\"[]{}%@=.e9é", "nan", "---", "<<: ", "!!set "])


def spliced(data, text):
    for _ in range(data.draw(st.integers(1, 3))):
        at, cut = data.draw(st.integers(0, len(text))), data.draw(st.sampled_from([0, 1, 9, 9999]))
        text = text[:at] + data.draw(SPLINTERS) + text[at + cut :]
    return text


def altered(data, node):
    """With one part of it, at any depth, replaced or left out."""
    if not (isinstance(node, dict | list) and node) or not data.draw(st.integers(0, 5)):
        return data.draw(VALUES)
    node = copy.copy(node)
    key = data.draw(st.sampled_from([*node] if isinstance(node, dict) else range(len(node))))
    node[key] = altered(data, node[key])
    if not data.draw(st.integers(0, 7)):
        del node[key]
    return node


def read_or_refused(read, *arguments):
    try:
        assert read(*arguments) is not None
    except HoneError as error:
        assert len(str(error).split()) > 2  # noqa: PT017
