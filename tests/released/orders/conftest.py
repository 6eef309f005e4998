import pytest

from tests.released.orders import data


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    data.generate(folder := tmp_path_factory.mktemp("generated"))
    return folder
