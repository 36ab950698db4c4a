"""Drives Holdfast's memcached port with a text and a binary client. See ../README.md."""

import sys
import time

import bmemcached
from pymemcache import serde
from pymemcache.client.base import Client

BATCH = 1000


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def text(client: Client) -> None:
    values = {"bytes": b"\x00\xff\r\nEND\r\n", "text": "é", "number": 7, "object": {"a": [1]}}
    for key, value in values.items():
        client.set(key, value)
    expect("get_many", client.get_many([*values, "absent"]), values)
    expect("add", client.add("text", "other", noreply=False), False)
    expect("replace", client.replace("absent", "other", noreply=False), False)
    expect("incr", client.incr("number", 5), 12)
    expect("decr", client.decr("number", 50), 0)
    expect("the type after incr", client.get("number"), 0)
    client.append("text", ">")
    client.prepend("text", "<")
    value, token = client.gets("text")
    expect("gets", value, "<é>")
    expect("cas", client.cas("text", "first", token), True)
    expect("a late cas", client.cas("text", "second", token), False)
    expect("cas of nothing", client.cas("absent", "x", token), None)
    many = {f"key:{number}": number for number in range(BATCH)}
    expect("set_many", client.set_many(many, noreply=False), [])
    expect("a long get", client.get_many(list(many)), many)
    client.set("brief", 1, expire=1)
    client.set("dated", 1, expire=int(time.time()) + 1)
    client.set("renewed", 1, expire=1)
    expect("touch", client.touch("renewed", 100, noreply=False), True)
    time.sleep(1.2)
    expect("expiry", client.get_many(["brief", "dated", "renewed"]), {"renewed": 1})
    expect("flush_all", client.flush_all(noreply=False), True)
    expect("stats", client.stats()[b"curr_items"], 0)


def binary(client: bmemcached.Client) -> None:
    big = "compressed " * 10_000
    expect("set", client.set("big", big), True)
    expect("get", client.get("big"), big)
    expect("add", client.add("big", "other"), False)
    expect("replace", client.replace("absent", "other"), False)
    expect("a new counter", client.incr("counter", 1, default=10), 10)
    expect("decr", client.decr("counter", 3), 7)
    _, token = client.gets("big")
    expect("cas", client.cas("big", [1], token), True)
    expect("a late cas", client.cas("big", [2], token), False)
    many = {f"key:{number}": number for number in range(BATCH)}
    expect("set_multi", client.set_multi(many), [])
    expect("get_multi", client.get_multi([*many, "absent"]), many)
    expect("delete", client.delete("big"), True)
    expect("get after delete", client.get("big"), None)
    expect("stats", ["pid" in stats for stats in client.stats().values()], [True])


if __name__ == "__main__":
    text(Client(sys.argv[1], serde=serde.pickle_serde, timeout=30))
    binary(bmemcached.Client([sys.argv[1]], socket_timeout=30))
