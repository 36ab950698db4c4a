"""Drives Holdfast with redis-py. See ../README.md for the arguments."""

import itertools
import select
import sys
import time

import redis
from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException
from redis.sentinel import Sentinel

MASTER_NAME = "holdfast"
PATIENCE_SECONDS = 30
BATCH = 1000
LISTS = 500

Address = tuple[str, int]


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def commands(client: redis.Redis) -> None:
    expect("FLUSHALL", client.flushall(), True)
    expect("CLIENT INFO", client.client_info()["name"], "interop")
    binary = b"\x00\xff\r\n"
    expect("SET", client.set("key", binary, ex=3600), True)
    expect("GET", client.get("key"), binary)
    expect("SET NX", client.set("key", "other", nx=True), None)
    expect("TTL", round(client.ttl("key") / 60), 60)
    expect("MGET", client.mget("key", "absent"), [binary, None])
    expect("INCRBYFLOAT", client.incrbyfloat("float", 1.5), 1.5)
    expect("INFO", client.info("keyspace")["db1"]["keys"], 2)
    expect("DEL", client.delete("key", "float", "absent"), 2)


def pipelines(client: redis.Redis) -> None:
    pipeline = client.pipeline(transaction=False)
    for index in range(BATCH):
        pipeline.set(f"item:{index}", "text")
        pipeline.incr("count")
    expect("pipelined INCR", pipeline.execute()[1::2], list(range(1, BATCH + 1)))
    expect("SCAN", len(set(client.scan_iter("item:*", count=50))), BATCH)

    pipeline.incr("item:0")
    pipeline.get("item:0")
    error, value = pipeline.execute(raise_on_error=False)
    expect("INCR of text", str(error), "value is not an integer or out of range")
    expect("the reply after an error", value, b"text")


def single(address: Address) -> None:
    host, port = address
    for protocol in (2, 3):
        with redis.Redis(host, port, db=1, protocol=protocol, client_name="interop") as client:
            expect("the protocol", int(client.client_info()["resp"]), protocol)
            commands(client)
            pipelines(client)


def report_port(client: redis.Redis, key: str) -> None:
    """Prints the port of the node that the client talks to, once that node takes a write."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            client.set(key, "kept")
            break
        except (redis.ConnectionError, redis.TimeoutError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)
    print(client.info("server")["tcp_port"], flush=True)


def sentinel(addresses: list[Address]) -> None:
    client = Sentinel(addresses, socket_timeout=5).master_for(MASTER_NAME)
    report_port(client, "before")
    sys.stdin.readline()
    report_port(client, "after")
    expect("MGET", client.mget("before", "after"), [b"kept", b"kept"])


def across_slots(client: RedisCluster) -> None:
    keys = [f"py:item:{index}" for index in range(100)]
    pipeline = client.pipeline()
    for key in keys:
        pipeline.set(key, key)
    expect("a pipeline", pipeline.execute(), [True] * len(keys))
    expect("MGET", client.mget_nonatomic(keys), [key.encode() for key in keys])
    expect("SCAN", sorted(client.scan_iter("py:item:*", count=5000)), sorted(map(str.encode, keys)))
    expect("MSET", client.mset({"{py}a": 1, "{py}b": 2}), True)
    script = client.script_load("return redis.call('DEL', KEYS[1], KEYS[2])")
    expect("EVALSHA", client.evalsha(script, 2, "{py}a", "{py}b"), 2)
    expect("DEL", client.delete(*keys), len(keys))


def cluster(address: Address) -> None:
    client = RedisCluster(*address)
    across_slots(client)
    for number in itertools.count():
        if select.select([sys.stdin], [], [], 0.005)[0]:
            break
        key, began, outcome = f"list:py:{number % LISTS}", time.time_ns(), "ok"
        try:
            client.rpush(key, number)
        except (redis.RedisError, RedisClusterException) as error:
            print(f"{key}: {error!r}", file=sys.stderr)
            outcome = "unknown"
        print(outcome, key, number, began // 10**6, time.time_ns() // 10**6, flush=True)
    across_slots(RedisCluster(*address))


def main() -> None:
    words = [word for word in sys.argv[1:] if word != "--cluster"]
    addresses = [(host, int(port)) for host, port in (word.split(":") for word in words)]
    if not addresses:
        sys.exit("usage: check.py [--cluster] HOST:PORT...")
    if "--cluster" in sys.argv:
        cluster(addresses[0])
    elif len(addresses) == 1:
        single(addresses[0])
    else:
        sentinel(addresses)


if __name__ == "__main__":
    main()
