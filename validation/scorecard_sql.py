"""Run scorecards' SQL in real PostgreSQL and MySQL or MariaDB, and compare every row with Python.

Run as ``python validation/scorecard_sql.py``, with hdstat[sql], psycopg and PyMySQL installed, and
with ``initdb``, ``postgres`` and ``mysqld`` on the PATH. Each server is started on a free loopback
port with its data in a temporary folder, and is stopped afterwards. Any difference is a failure.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pymysql
import sqlglot

import hdstat as hd

ODD = 'o\'dd "name" `%s`; --'
LABELS = ["a'b", 'c"d', "e\\'); --", "Café au lait", "Cafe au lait", "東京", "007"]
WRITTEN = (
    f"fraud ~ poly(x4, 3) + log(amount) + I((x1 + 10)^-1) + pmin(x3 / count, 5) + Q({ODD!r}) + "
    "woe(device) + woe(branch) + flag:x2 + I(share <= 0.3) + I(1 / (1 + exp(-x4 * x1))) + "
    "ifelse(is.na(gappy), median(gappy), gappy) + I(shop %in% c('web')) + sqrt(x3)"
)
EXTREMES = [np.nan, 0.0, -10.0, -1.0, 800.0, 99999.0, -99999.0, 1e39, -1e39, 1e300, 1e-39, 1e-300]
NUMBERS = ["x1", "x2", "x3", "x4", "amount", "count", "gappy"]
# The servers refuse to run as root.
ACCOUNT = {"user": "nobody"} if os.geteuid() == 0 else {}


def ledger_rows():
    """Simulate applications, with awkward names, labels, ids and types."""
    data = hd.datasets.simulate_ledger(6000, 4, "credit", control_share=0)
    rng, n = np.random.default_rng(0), len(data)
    risk = data["x4"].rank(pct=True).to_numpy()

    def graded(size):
        return ((risk + rng.random(n)) / 2 * size).astype(int)

    return data[["fraud", "rejected", "amount", "x1", "x2", "x3", "x4"]].assign(
        **{ODD: np.array(LABELS)[graded(len(LABELS))]},
        x3=data["x3"].abs() + 0.5,
        count=rng.integers(0, 5, n).astype(float),
        device=2**60 + graded(12),
        branch=[f"{k:03d}" for k in graded(12)],
        flag=graded(2) == 1,
        share=(graded(10) / 10).astype("float32"),
        gappy=(data["x1"] + rng.normal(size=n)).round(2).mask(rng.random(n) < 0.2),
        shop=pd.Series(np.array(["web", "app", "store"])[graded(3)]).mask(rng.random(n) < 0.1),
    )


def new_rows(data):
    """Return the fitted rows, which hold the cut-offs' own scores, and rows with one odd value."""
    changes = [(name, value) for name in NUMBERS for value in EXTREMES]
    spelt = ["CAFÉ  AU LAIT.", "Cafe\u0301 au lait", " a'b\t", "new", "", None, "Cafè au lait"]
    changes += [(ODD, label) for label in spelt] + [("device", 2**60 + 99)]
    changes += [("branch", "7"), ("branch", "7.0"), ("shop", "WEB "), ("shop", "kiosk")]
    odd = [data[10 * i : 10 * i + 10].assign(**{k: v}) for i, (k, v) in enumerate(changes)]
    rows = pd.concat([data, *odd], ignore_index=True).drop(columns=["fraud", "rejected"])
    return rows.rename_axis("id").reset_index()


def cards(data):
    """Fit the cards to check."""
    ledger = hd.Ledger(data, "fraud", "rejected", "amount")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        written = hd.ExpectedLossReject.from_formula(WRITTEN, ledger, margin=0.2).fit()
        binned = hd.ExpectedLossReject.from_formula(
            "fraud ~ . - device - branch", ledger, margin=0.2
        ).fit()
        options = {"margin": 0.2, "min_amount": float(data["amount"].quantile(0.05))}
        formula = "fraud ~ x1 + x4 + log(amount) + woe(shop)"
        stages = hd.TwoStageReject.from_formula(formula, ledger, **options).fit(4, 0.4, 0.2)
    older = json.loads(written.scorecard().to_json())
    older["reading"] |= {"spellings": False, "as_written": False}
    return {
        "written terms": written.scorecard(on_missing="reject"),
        "exact labels": hd.Scorecard(json.dumps(older)),
        "binned": binned.scorecard(),
        "integer points": binned.scorecard(integer=True, cutoff=540, on_missing="accept"),
        "two stages": stages.scorecard(),
    }


@contextmanager
def server(prepare, start, connect):
    """Prepare a folder, start a server in it, and yield a connection."""
    with tempfile.TemporaryDirectory() as name, socket.socket() as probe:
        folder, password = Path(name), secrets.token_hex(16)
        (folder / "password").write_text(password)
        (folder / "setup.sql").write_text(
            f"CREATE USER checker@'127.0.0.1' IDENTIFIED BY '{password}';\n"
            "CREATE DATABASE cards CHARACTER SET utf8mb4;\n"
            "GRANT ALL ON cards.* TO checker@'127.0.0.1';\n"
        )
        if ACCOUNT:
            shutil.chown(folder, **ACCOUNT)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        with (folder / "log").open("w") as log:
            options = {"stdout": log, "stderr": log, "cwd": folder, **ACCOUNT}
            if subprocess.run(prepare(folder), check=False, **options).returncode:
                raise SystemExit((folder / "log").read_text())
            process = subprocess.Popen(start(folder, port), **options)
        try:
            for _ in range(240):
                if process.poll() is not None:
                    break
                try:
                    connection = connect(port, password)
                except (psycopg.OperationalError, pymysql.OperationalError):
                    time.sleep(0.25)
                    continue
                with closing(connection):
                    yield connection
                return
            raise SystemExit((folder / "log").read_text())
        finally:
            process.terminate()
            process.wait()


def postgres():
    """Start PostgreSQL."""
    return server(
        lambda d: [
            *("initdb", "-D", d / "data", "-U", "checker", "--no-sync", "--locale=C.UTF-8"),
            *("--auth=scram-sha-256", f"--pwfile={d}/password"),
        ],
        lambda d, port: ["postgres", "-D", d / "data", "-h", "127.0.0.1", f"-p{port}", "-k", d],
        lambda port, password: psycopg.connect(
            host="127.0.0.1", port=port, user="checker", password=password, dbname="postgres"
        ),
    )


def mysql():
    """Start MySQL or MariaDB, whichever ``mysqld`` is."""
    maria = b"MariaDB" in subprocess.check_output(["mysqld", "--version"])
    first = ["mariadb-install-db" if maria else "mysqld", "--no-defaults"]
    return server(
        lambda d: [*first, f"--datadir={d}/data", *([] if maria else ["--initialize"])],
        lambda d, port: [
            *("mysqld", "--no-defaults", f"--datadir={d}/data", f"--socket={d}/socket"),
            *("--bind-address=127.0.0.1", f"--port={port}", f"--init-file={d}/setup.sql"),
            *("--skip-name-resolve", *([] if maria else ["--mysqlx=OFF"])),
        ],
        lambda port, password: pymysql.connect(
            host="127.0.0.1", port=port, user="checker", password=password, database="cards"
        ),
    )


def load(cursor, dialect, table, rows):
    """Store the rows in a table."""
    single = "REAL" if dialect == "postgres" else "FLOAT"
    types = {"float64": "DOUBLE PRECISION", "float32": single, "int64": "BIGINT", "bool": "BOOLEAN"}
    columns = [
        f"{sqlglot.exp.to_identifier(name, quoted=True).sql(dialect)} {types.get(str(t), 'TEXT')}"
        for name, t in rows.dtypes.items()
    ]
    cursor.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
    values = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    cursor.executemany(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * rows.shape[1])})", values)


def differences(cursor, dialect, table, card, rows):
    """Count the rows in which the database and Python differ."""
    cursor.execute(card.to_sql(table, "id", reasons=3, dialect=dialect))
    found = pd.DataFrame(cursor.fetchall(), columns=[column[0] for column in cursor.description])
    found, wanted = found.set_index("id").sort_index(), card.score(rows.set_index("id"))
    assert found.index.equals(wanted.index) and list(found) == list(wanted)

    def differ(names, tolerance):
        a, b = (table[names].astype(float) for table in (found, wanted))
        return int((~np.isclose(a, b, tolerance, tolerance, equal_nan=True)).any(axis=1).sum())

    reasons = [table.filter(like="reason").fillna("").to_numpy() for table in (found, wanted)]
    return {
        "rows": len(wanted),
        "rejected": int(wanted["reject"].sum()),
        "unscored": int(wanted["stage"].isna().sum()),
        "other decision": differ(["reject", "stage"], 0),
        "other score": differ([n for n in wanted if n.startswith(("score", "p"))], 1e-6),
        "other reason": int((reasons[0] != reasons[1]).any(axis=1).sum()),
    }


def main():
    """Check each card in each database, on typed columns and on numbers that arrived as text."""
    data = ledger_rows()
    rows, fitted, report = new_rows(data), cards(data), {}
    text = rows[:500].astype(dict.fromkeys(NUMBERS, object))
    text[NUMBERS] = text[NUMBERS].map(str)
    for i, word in enumerate(
        ["", " ", "n/a", "1,5", "NaN", "inf", "1e999", " 2.5 "] * len(NUMBERS)
    ):
        text.loc[i, NUMBERS[i % len(NUMBERS)]] = word
    for dialect, start in (("postgres", postgres), ("mysql", mysql)):
        with start() as connection, connection.cursor() as cursor:
            cursor.execute("SELECT VERSION()")
            version = f"{dialect}: {cursor.fetchone()[0]:.16}"
            for table, frame in (("typed", rows), ("as_text", text)):
                load(cursor, dialect, table, frame)
                for name, card in fitted.items():
                    report[version, table, name] = differences(cursor, dialect, table, card, frame)
    table = pd.DataFrame(report).T
    print(table.to_string())
    if table.filter(like="other").any(axis=None):
        raise SystemExit("SQL and Python differ.")


if __name__ == "__main__":
    main()
