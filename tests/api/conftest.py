import pytest

from tests.api.client import Client


@pytest.fixture
def client(platform):
    return Client(platform)


@pytest.fixture
def admin_tokens(tmp_path):
    path = tmp_path / "admin.tokens"
    path.write_bytes("\ufeff# a comment\r\nfirst\r\n\r\n second \r\n".encode())
    return path
