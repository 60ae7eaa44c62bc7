"""Telling that JSON holds too many values before it is parsed, which can take fifty times its size in memory."""

import re
from itertools import islice

_STRING_OR_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[{\[,]', re.DOTALL)
_MARKS_PER_VALUE = 4
"""Its key, its comma and its own quote or bracket, and one to spare for what is around the values."""


def has_too_many_values(text: bytes, most: int) -> bool:
    """True only for what is certain to hold more than `most`."""
    marks = most * _MARKS_PER_VALUE
    return len(text) > marks and next(islice(_STRING_OR_VALUE.finditer(text), marks, None), None) is not None
