"""Run a scorecard's SQL in the databases that need no server."""

import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
from numpy.testing import assert_allclose

TABLE = 'new "rows"'


def run(engine, sql, frame):
    if engine == "sqlite":
        with closing(sqlite3.connect(":memory:")) as database:
            frame.to_sql(TABLE, database, index=False)
            return pd.read_sql(sql, database).set_index("id").sort_index()
    with duckdb.connect(config={"threads": 1}) as database:
        database.register(TABLE, frame)
        return database.sql(sql).df().set_index("id").sort_index()


def assert_same(found, wanted):
    assert list(found) == list(wanted)
    for name in wanted:
        if name.startswith("reason"):
            assert found[name].fillna("").tolist() == wanted[name].fillna("").tolist()
        else:
            assert_allclose(found[name].astype(float), wanted[name].astype(float), atol=1e-9)
