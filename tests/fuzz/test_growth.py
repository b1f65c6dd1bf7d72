"""Work is counted here, not timed, so a loop inside one C function shows only in `python -m tests.fuzz.growth`."""

import sys

import pytest

from tests.fuzz.growth import CASES


def lines_run(work):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("name", CASES)
def test_four_times_the_input_takes_under_five_times_the_work(name):
    CASES[name](60)()  # for imports and caches
    assert lines_run(CASES[name](240)) < 5 * lines_run(CASES[name](60))
