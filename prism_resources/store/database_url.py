"""Turns `BASE_DATABASE_URL`, in any usual spelling, into the URL for the store and Dagster."""

import re
from urllib.parse import unquote

import psycopg2  # type: ignore[import-untyped]
import sqlalchemy as sa
from psycopg2.extensions import make_dsn, parse_dsn  # type: ignore[import-untyped]

from prism_core.errors import OperatorFault

POSTGRES = re.compile(r"(jdbc:)?postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
KEY_VALUE = re.compile(r"\w+\s*=")
OTHER_NAMES = {"ApplicationName": "application_name", "connectTimeout": "connect_timeout"}
TIMEOUTS = {
    "connect_timeout": "10",
    # A server that vanished is noticed in a minute, whether or not we were sending.
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
MALFORMED = (
    "BASE_DATABASE_URL is not a URL like postgresql://user:password@host/name, "
    "with any @ in the password as %40, or a string like `host=... dbname=...`"
)


def parse_database_url(text: str) -> sa.URL:
    """Parses the text, or raises an OperatorFault that quotes nothing that could be a password."""
    text = text.strip()
    try:
        if scheme := POSTGRES.match(text):
            options = _from_url(f"postgresql://{text[scheme.end() :]}")
            return _postgres_url(_in_libpq_terms(options, is_jdbc=bool(scheme[1])))
        return _postgres_url(parse_dsn(text)) if KEY_VALUE.match(text) else sa.make_url(text)
    except (sa.exc.ArgumentError, psycopg2.ProgrammingError, ValueError):
        raise OperatorFault(MALFORMED) from None


def _from_url(text: str) -> dict[str, str]:
    try:
        url = sa.make_url(text)
    except ValueError:  # only libpq reads `host:port,host:port`
        return dict(parse_dsn(text))
    parts = {"user": url.username, "password": url.password, "dbname": url.database}
    parts |= {"host": unquote(url.host or ""), "port": str(url.port or "")}
    options = {name: value for name, value in parts.items() if value}
    options |= {name: ",".join(values) for name, values in url.normalized_query.items()}
    hosts = [each.rpartition(":") for each in url.normalized_query.get("host", ())]
    if hosts and all(host and ":" not in host and port.isdigit() for host, _, port in hosts):
        options["host"] = ",".join(host for host, _, _ in hosts)
        options["port"] = ",".join(port for _, _, port in hosts)
    return options


def _in_libpq_terms(given: dict[str, str], *, is_jdbc: bool) -> dict[str, str]:
    """Translates the options that JDBC, asyncpg and Prisma name differently from libpq."""
    options = {OTHER_NAMES.get(name, name): value for name, value in given.items()}
    if ssl := options.pop("ssl", "").lower():
        modes = {"true": "verify-full" if is_jdbc else "require", "false": "disable"}
        options.setdefault("sslmode", modes.get(ssl, ssl))
    if schema := options.pop("currentSchema", None) or options.pop("schema", None):
        options["options"] = f"{options.get('options', '')} -csearch_path={schema}".strip()
    for name in options:
        try:
            make_dsn(f"{name}=x")
        except psycopg2.ProgrammingError:
            raise OperatorFault(f"BASE_DATABASE_URL has the unknown option {name!r}") from None
    return options


def _postgres_url(given: dict[str, str]) -> sa.URL:
    query = TIMEOUTS | given
    # Either is the tail of a password that was not escaped, which the server's error would show.
    if "@" in query.get("host", "")[1:] or not re.fullmatch(r"[\d,]*", query.get("port", "")):
        raise OperatorFault(MALFORMED)
    if "port" in query and "," not in query["port"]:  # SQLAlchemy wants one for each host
        query["port"] = ",".join(query["port"] for _ in query.get("host", "").split(","))
    user, password, name = (query.pop(key, None) for key in ("user", "password", "dbname"))
    if user is None and password is not None:  # a URL is written without a lone password
        query["password"], password = password, None
    return sa.URL.create("postgresql+psycopg2", user, password, database=name, query=query)
