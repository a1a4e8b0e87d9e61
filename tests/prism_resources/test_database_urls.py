import select
import socket
import socketserver
import tempfile
import threading
from contextlib import closing
from urllib.parse import quote

import psycopg2
import pytest
import sqlalchemy as sa

from prism_core.errors import OperatorFault
from prism_resources.store import Store
from prism_resources.store.database_url import parse_database_url

PASSWORD = "p@ss/w:rd %41+#?'"
SPELLINGS = [
    "postgres://{login}@127.0.0.1:{port}/spelt",
    "postgresql://{login}@127.0.0.1:{port}/spelt?sslmode=prefer&application_name=a%20b",
    "postgresql+psycopg://{login}@/spelt?host=127.0.0.1:{port}&host=127.0.0.1:{port}",
    "postgresql+asyncpg://{login}@127.0.0.1:{port}/spelt?ssl=disable",
    "postgresql://{login}@127.0.0.1:{port}/spelt?options=-c%20lock_timeout%3D9s&schema=public",
    "postgresql://{login}@127.0.0.1:{port},127.0.0.1:{port}/spelt",
    "postgresql://{login}@/spelt?host={folder}",
    "postgresql://{login}@{escaped_folder}:5432/spelt",
    "jdbc:postgresql://127.0.0.1:{port}/spelt?user=spelt&password={escaped}&connectTimeout=5",
    "host=127.0.0.1,127.0.0.1 port={port} dbname=spelt user=spelt password='{quoted}'",
    " host = {folder} dbname=spelt user=spelt password='{quoted}'\r\n",
]


class Relay(socketserver.BaseRequestHandler):
    """The tests' server listens on TCP only, so this gives it a socket file."""

    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.port)) as database:
            other = {self.request: database, database: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


@pytest.fixture(scope="module")
def parts(postgres_server):
    with closing(psycopg2.connect(f"{postgres_server}/postgres")) as connection:
        connection.autocommit = True
        connection.cursor().execute("CREATE USER spelt PASSWORD %s", [PASSWORD])
        connection.cursor().execute("CREATE DATABASE spelt OWNER spelt")
    with (
        tempfile.TemporaryDirectory() as folder,  # pytest's are too long for a socket's name
        socketserver.ThreadingUnixStreamServer(f"{folder}/.s.PGSQL.5432", Relay) as relay,
    ):
        relay.port, relay.daemon_threads = sa.make_url(postgres_server).port, True
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        yield {
            "login": f"spelt:{quote(PASSWORD, safe='')}",
            "escaped": quote(PASSWORD, safe=""),
            "quoted": PASSWORD.replace("'", "\\'"),
            "port": relay.port,
            "folder": folder,
            "escaped_folder": quote(folder, safe=""),
        }
        relay.shutdown()


@pytest.mark.slow
@pytest.mark.xdist_group("spellings")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_serves_the_store_and_dagster(parts, spelling):
    from dagster_postgres import PostgresRunStorage

    with closing(Store(spelling.format(**parts))) as store:
        runs = PostgresRunStorage(store.schema_url("dagster"))
        runs.optimize_for_webserver(statement_timeout=5000, pool_recycle=60, max_overflow=1)
        runs.set_cursor_values({"spelling": spelling})
        with store.read() as tx:
            assert sum(tx.submissions.counts().values()) == 0
            written = "select value from dagster.kvs where key = 'spelling'"
            assert tx.connection.exec_driver_sql(written).scalar() == spelling
            ours = tx.connection.connection.dbapi_connection.get_dsn_parameters()
        with runs.connect() as connection:
            theirs = connection.connection.dbapi_connection.get_dsn_parameters()
    for used in (ours, theirs):
        assert used["connect_timeout"] == ("5" if "connectTimeout" in spelling else "10")
        assert used["keepalives_idle"] == "30"


@pytest.mark.slow
@pytest.mark.parametrize("option", ["sslmode=require", "ssl=true", "ssl=require"])
def test_a_demand_for_tls_is_never_dropped(postgres_server, option):
    with pytest.raises(OperatorFault, match="SSL was required"):
        Store(f"{postgres_server}/postgres?{option}")


@pytest.mark.slow
def test_a_server_that_never_answers_is_given_up():
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(OperatorFault) as caught:
        Store(f"host=127.0.0.1 port={mute.getsockname()[1]} password=hunter2 connect_timeout=1")
    assert "timeout expired" in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("postgresql://me:x@hunter2@127.0.0.1/prism", "%40"),
        ("postgresql://me:hunter2/prism", "not a URL"),
        ("host=127.0.0.1 password=x hunter2", "not a URL"),
        ("postgresql://127.0.0.1/prism?pasword=hunter2", "unknown option 'pasword'"),
    ],
)
def test_a_slip_is_named_without_the_password(text, cause):
    with pytest.raises(OperatorFault, match=cause) as caught:
        parse_database_url(text)
    assert "hunter2" not in str(caught.value)
