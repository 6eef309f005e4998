from unittest import mock

import numpy as np
import pytest

from hf_reshard import seeds


@pytest.mark.parametrize("count", [0, 1, 2, 3, 1023, 1024, 1025, 100_000])
def test_a_permutation_sorts_the_hashes(count):
    assert seeds.permutation(7, count).tolist() == np.argsort(seeds.hashes(7, count)).tolist()


def test_even_those_that_differ_only_in_their_lowest_bits():
    with mock.patch.object(seeds, "hashes", return_value=np.array([2**40 + 1, 2**40, 5], np.uint64)):
        assert seeds.permutation(0, 3).tolist() == [2, 1, 0]
