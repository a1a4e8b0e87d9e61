"""The lake as pandas data frames.

from prism_resources.lake.frames import query

query("select key, value from run_metrics where submission_id = ?", submission_id)
"""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from prism_core.errors import PrismError
from prism_resources.lake import Lake
from prism_resources.settings import load_settings

NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def query(sql: str, *parameters: object, home: str | Path | None = None) -> pd.DataFrame:
    """Returns the result of DuckDB SQL over the views, in which each `?` takes a parameter.

    `home` defaults to `PRISM_HOME`. Integers and flags keep their types beside nulls, and decimals,
    such as sums, become floats. A repeated name gets `_1`, `_2` and so on. Raises PrismError for
    bad SQL, or if there is no lake.
    """
    root = Path(home or load_settings().home).expanduser() / "lake"
    if not root.is_dir():
        raise PrismError(f"there is no lake at {root.resolve()}: pass `home`, or set PRISM_HOME")
    with Lake(root).result(sql, parameters) as result:
        table = result.to_arrow()
    columns = [c.cast(pa.float64()) if pa.types.is_decimal(c.type) else c for c in table.columns]
    frame: pd.DataFrame = pa.table(columns, table.column_names).to_pandas(types_mapper=NULLABLE.get)
    return frame
