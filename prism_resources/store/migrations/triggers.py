"""Makes the triggers that note in `changes` what a transaction has changed, for the lake."""

from collections.abc import Collection

import sqlalchemy as sa
from alembic import op

STAMP = {"sqlite": "random()", "postgresql": "CAST(random() * 1e15 AS bigint)"}


def note(source: str, key: str) -> str:
    """Returns the statement that notes a change. `key` is SQL."""
    values = f"'{source}', CAST({key} AS text), {STAMP[op.get_bind().dialect.name]}"
    return f"INSERT INTO changes (source, key, stamp) VALUES ({values})"


def watch(table: str, key: str = "{row}.submission_id", *, but: Collection[str] = ()) -> None:
    """Notes the `key` of each row that is added, removed or changed in a column not in `but`.

    A migration that adds a column to a watched table calls this again.
    """
    db = op.get_bind()
    names = [each["name"] for each in sa.inspect(db).get_columns(table) if each["name"] not in but]
    if db.dialect.name == "sqlite":
        differs = " OR ".join(f'OLD."{name}" IS NOT NEW."{name}"' for name in names)
    else:  # as text, because JSON has no equality
        differs = " OR ".join(f'OLD."{n}"::text IS DISTINCT FROM NEW."{n}"::text' for n in names)
    for action, row in (("insert", "NEW"), ("update", "NEW"), ("delete", "OLD")):
        name, body = f"{table}_note_{action}", note(table, key.format(row=row))
        when = f"WHEN ({differs})" if action == "update" else ""
        trigger = f"CREATE TRIGGER {name} AFTER {action} ON {table} FOR EACH ROW {when}"
        if db.dialect.name == "sqlite":
            db.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")
            db.exec_driver_sql(f"{trigger} BEGIN {body}; END")
        else:
            db.exec_driver_sql(
                f"DROP TRIGGER IF EXISTS {name} ON {table};"
                f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
                f"$$ BEGIN {body}; RETURN NULL; END $$; {trigger} EXECUTE FUNCTION {name}()"
            )
