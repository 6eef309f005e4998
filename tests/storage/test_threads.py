import multiprocessing
import os
import threading

import pytest

from hf_reshard.storage.threads import ahead


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_results_come_in_order_and_items_are_taken_lazily(depth):
    items = iter(range(10))
    results = ahead(str, items, depth)
    assert [next(results), next(results)] == ["0", "1"]
    assert next(items) == 2 + depth


def test_calls_overlap_and_nest():
    everyone = threading.Barrier(9, timeout=5)
    nested = ahead(lambda _: list(ahead(lambda _: everyone.wait(), range(3), 3)), range(3), 3)
    assert sorted(sum(nested, [])) == list(range(9))


def test_an_error_comes_in_its_turn():
    results = ahead(lambda n: 1 / n, [1, 0], 2)
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_forked_child_repeats_the_calls_that_were_running():
    parent, release = os.getpid(), threading.Event()

    def slow(number):
        if number and os.getpid() == parent:
            release.wait(10)
        return number

    results = ahead(slow, range(4), 2)
    next(results)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(sum(results)), daemon=True)
    child.start()
    child.join(5)
    release.set()
    assert child.exitcode == sum(results) == 6
