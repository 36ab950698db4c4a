"""Runs examples/sqlite_mirror.py beside a writer, and kills it now and then."""

import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import redis

EXAMPLE = Path(__file__).parents[2] / "examples" / "sqlite_mirror.py"
PATIENCE_SECONDS = 30
KEYS = [f"user:{number}".encode() for number in range(30)] + [b"user:\xff", b"other"]

Rows = set[tuple[bytes, bytes, bytes]]


def write(client: redis.Redis, chance: random.Random) -> None:
    pipeline = client.pipeline(transaction=False)
    for _ in range(300):
        key, other = chance.sample(KEYS, 2)
        field = f"f{chance.randrange(4)}"
        requests: list[list[str | bytes]] = [
            ["HSET", key, field, chance.randbytes(2)],
            ["HINCRBY", key, "visits", "1"],
            ["HDEL", key, field],
            ["HPEXPIRE", key, "0", "FIELDS", "1", field],
            ["RENAME", key, other],
            ["COPY", key, other, "REPLACE"],
            ["SET", key, "no hash"],
            ["DEL", key],
        ]
        pipeline.execute_command(*chance.choices(requests, [20, 10, 3, 1, 1, 1, 1, 2])[0])
    pipeline.execute(raise_on_error=False)


def hashes(client: redis.Redis) -> Rows:
    keys = client.scan_iter("user:*", _type="hash")
    return {(key, *pair) for key in keys for pair in client.execute_command("HGETALL", key).items()}


def rows(file: Path) -> Rows:
    columns = ", ".join(f"CAST({name} AS BLOB)" for name in ("key", "field", "value"))
    with closing(sqlite3.connect(file)) as table:
        return set(table.execute(f"SELECT {columns} FROM fields"))


def await_equality(client: redis.Redis, file: Path) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while difference := rows(file) ^ hashes(client):
        if time.monotonic() > deadline:
            sys.exit(f"the table and the hashes differ in {sorted(difference)[:5]}")
        time.sleep(0.05)


def check(host: str, port: str, file: Path) -> None:
    client, chance = redis.Redis(host, int(port)), random.Random(1)
    example = [sys.executable, str(EXAMPLE), str(file), "--host", host, "--port", port]
    example += ["--match", "user:*"]
    write(client, chance)
    subprocess.run([*example, "--once"], check=True)
    if not rows(file) or rows(file) != hashes(client):
        sys.exit("the snapshot differs from the hashes")
    for upheaval in (["PEXPIRE", "user:1", "1"], ["FLUSHALL"], ["SWAPDB", "0", "1"]):
        with subprocess.Popen(example) as mirror:
            try:
                client.execute_command(*upheaval)
                write(client, chance)
                await_equality(client, file)
                write(client, chance)
            finally:
                mirror.kill()
    subprocess.run([*example, "--once"], check=True)
    await_equality(client, file)


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    with tempfile.TemporaryDirectory() as folder:
        check(host, port, Path(folder) / "mirror.db")
