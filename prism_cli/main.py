"""Assembles the `prism` command, and reports an expected error as one message.

Each subcommand imports what it needs when it runs, so that `prism` starts without any extra.
"""

import sys

import typer

from prism_cli import miner
from prism_cli.commands import anchors, deployment, evaluation, packs, results, serve, verify
from prism_cli.output import errors, printable
from prism_core.errors import PrismError

EXTRAS = {
    "celery": ("celery", "dagster_celery", "kombu", "redis"),
    "chain": ("bittensor",),
    "train": ("torch", "transformers", "safetensors"),
    "server": (
        "alembic", "dagster", "datasets", "duckdb", "fastapi", "fsspec",
        "huggingface_hub", "numpy",
        "cryptography", "jinja2", "matplotlib", "pandas", "paramiko", "prometheus_client",
        "psutil", "psycopg2", "pyarrow", "sqlalchemy", "tokenizers", "uvicorn",
    ),
}  # fmt: skip

app = typer.Typer(
    help="PRISM pays whoever trains the best language model on a fixed budget.\n\n"
    "To see a whole competition, run `prism demo`. Miners start with `prism miner`, operators "
    "with `prism doctor` and `prism up`, and analysts with `prism sql`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (serve, deployment, evaluation, verify, results, miner):
    app.add_typer(commands.app)
app.add_typer(packs.app, name="pack")
app.add_typer(anchors.app, name="anchors")


def main() -> None:
    try:
        app()
    except (PrismError, OSError) as error:
        _exit_with(str(error))
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((name for name, packages in EXTRAS.items() if package in packages), None)
        if extra is None:
            raise
        _exit_with(f"this command needs {package}: install PRISM with its [{extra}] extra")


def _exit_with(message: str) -> None:
    """Prints an error and exits. The error may quote a miner's text, so it is made printable."""
    errors.print(f"prism: {printable(message.expandtabs())}", soft_wrap=True)
    sys.exit(1)
