import time
from email.utils import formatdate

import pytest

from hf_reshard.storage.retry import asked_wait


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after": "soon"}, 0),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"RateLimit": '"resolvers";r=0;t=55'}, 55),
        ({"RateLimit": '"resolvers";r=40;t=55'}, 0),
    ],
)
def test_asked_wait(headers, seconds):
    assert asked_wait(headers) == seconds


def test_retry_after_may_be_a_date():
    assert asked_wait({"Retry-After": formatdate(time.time() + 60, usegmt=True)}) == pytest.approx(60, abs=5)
