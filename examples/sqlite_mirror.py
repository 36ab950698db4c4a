"""Keeps a SQLite table in step with a set of hashes, through Holdfast's change feed.

    pip install redis
    python3 examples/sqlite_mirror.py --port 6379 --match 'user:*' users.db

The table `fields` has a row for each field of each hash in database 0 whose key matches. The
cursor is stored in the same SQLite transaction as the rows, so the program can be killed at any
moment, and no change is lost or applied twice.
"""

import argparse
import binascii
import sqlite3
import sys
import time
from typing import Any

import redis

SCHEMA = """
CREATE TABLE IF NOT EXISTS fields (key TEXT, field TEXT, value TEXT, PRIMARY KEY (key, field));
CREATE TABLE IF NOT EXISTS position (pattern TEXT PRIMARY KEY, cursor TEXT NOT NULL);
"""
BLOCK_MILLIS = 1000
RETRY_SECONDS = 0.2

Change = dict[bytes, Any]


class StartOver(Exception):
    """The table can be put right only by a new snapshot."""


def cell(raw: bytes) -> str | bytes:
    """Text where it is UTF-8, and otherwise a blob."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


def slot(key: str | bytes) -> int:
    """The hash slot of a key in a cluster."""
    raw = key.encode() if isinstance(key, str) else key
    tag, closed, _ = raw.partition(b"{")[2].partition(b"}")
    return binascii.crc_hqx(tag if closed and tag else raw, 0) % 16384


def apply(table: sqlite3.Connection, change: Change) -> None:
    op = change[b"op"]
    if op == b"swapdb" and 0 in (change[b"db"], change[b"other_db"]):
        raise StartOver("database 0 was swapped")
    if change[b"db"] not in (0, None):
        return
    key = cell(change[b"key"] or b"")
    match op:
        case b"hset":
            rows = [(key, cell(name), cell(value)) for name, value, _ in change[b"fields"]]
            table.executemany("INSERT OR REPLACE INTO fields VALUES (?, ?, ?)", rows)
        case b"hdel" | b"hexpired":
            names = [(key, cell(name)) for name in change[b"names"]]
            table.executemany("DELETE FROM fields WHERE key = ? AND field = ?", names)
        # A string replaces a value of any type.
        case b"del" | b"expired" | b"evicted" | b"set":
            table.execute("DELETE FROM fields WHERE key = ?", [key])
        case b"copy" if change[b"from_db"] != 0:
            raise StartOver(f"{key!r} came from a key that is not mirrored")
        case b"copy":
            table.execute("DELETE FROM fields WHERE key = ?", [key])
            copy = "INSERT INTO fields SELECT ?, field, value FROM fields WHERE key = ?"
            table.execute(copy, [key, cell(change[b"from"])])
        case b"flush" if change[b"slots"] is not None:
            table.executemany(
                "DELETE FROM fields WHERE slot(key) BETWEEN ? AND ?", change[b"slots"]
            )
        case b"flush" | b"snapshot":
            table.execute("DELETE FROM fields")


def follow(source: redis.Redis, table: sqlite3.Connection, pattern: str, once: bool) -> None:
    stored = table.execute("SELECT cursor FROM position WHERE pattern = ?", [pattern]).fetchone()
    cursor = stored[0] if stored else "snapshot"
    options = ["MATCH", pattern] + ([] if once else ["BLOCK", str(BLOCK_MILLIS)])
    is_whole = has_more = True
    while has_more or not once:
        cursor, changes, has_more = source.execute_command("CHANGES", "READ", cursor, *options)
        for change in changes:
            apply(table, change)
            is_whole = change[b"last"]
        # Whoever reads the table never sees half of a transaction, or of a snapshot.
        if is_whole:
            table.execute("DELETE FROM position")
            table.execute("INSERT INTO position VALUES (?, ?)", [pattern, cursor.decode()])
            table.commit()


def main() -> None:
    parser = argparse.ArgumentParser(description="Keeps a SQLite table in step with hashes.")
    parser.add_argument("file", help="the SQLite database")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=6379)
    parser.add_argument("--match", default="*", help="the pattern of the hashes' keys")
    parser.add_argument("--once", action="store_true", help="stop once it has caught up")
    options = parser.parse_args()

    table = sqlite3.connect(options.file)
    table.executescript(SCHEMA)
    table.create_function("slot", 1, slot, deterministic=True)
    # A snapshot's first reply waits for a checkpoint.
    source = redis.Redis(options.host, options.port, protocol=3, socket_timeout=600)
    while True:
        try:
            return follow(source, table, options.match, options.once)
        except (StartOver, redis.RedisError) as error:
            table.rollback()
            if isinstance(error, StartOver) or str(error).startswith("TRIMMED"):
                print(f"starting over: {error}", file=sys.stderr)
                table.execute("DELETE FROM position")
            elif options.once or not may_pass(error):
                sys.exit(f"cannot read the changes: {error}")
            time.sleep(RETRY_SECONDS)


def may_pass(error: redis.RedisError) -> bool:
    passing = (
        redis.ConnectionError,
        redis.TimeoutError,
        redis.exceptions.ClusterDownError,
        redis.exceptions.TryAgainError,
    )
    return isinstance(error, passing) and not isinstance(error, redis.AuthenticationError)


if __name__ == "__main__":
    main()
