import pytest

from tests.api.client import Client


@pytest.fixture
def client(platform):
    return Client(platform)
