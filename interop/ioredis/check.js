// Drives Holdfast with ioredis. See ../README.md for the arguments.

import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";

const MASTER_NAME = "holdfast";
const BATCH = 1000;
const LISTS = 500;

/** @typedef {{ host: string, port: number }} Address */

/** @param {Redis} client */
async function commands(client) {
  assert.equal(await client.flushall(), "OK");
  assert.equal(await client.client("GETNAME"), "interop");
  const binary = Buffer.from([0, 255, 13, 10]);
  assert.equal(await client.set("key", binary, "EX", 3600), "OK");
  assert.deepEqual(await client.getBuffer("key"), binary);
  assert.equal(await client.set("key", "other", "NX"), null);
  assert.equal(Math.round((await client.ttl("key")) / 60), 60);
  assert.deepEqual(await client.mgetBuffer("key", "absent"), [binary, null]);
  assert.equal(await client.incrbyfloat("float", 1.5), "1.5");
  await assert.rejects(client.incr("key"), /ERR value is not an integer or out of range/);
  assert.equal(await client.del("key", "float", "absent"), 2);
}

/** @param {Redis} client */
async function pipelines(client) {
  const pipeline = client.pipeline();
  const expected = [];
  for (let index = 0; index < BATCH; index++) {
    pipeline.set(`item:${index}`, index).incr("count");
    expected.push([null, "OK"], [null, index + 1]);
  }
  assert.deepEqual(await pipeline.exec(), expected);
  const pages = await client.scanStream({ match: "item:*", count: 50 }).toArray();
  assert.equal(new Set(pages.flat()).size, BATCH);
}

/** @param {Address} address */
async function single(address) {
  for (const protocol of /** @type {const} */ ([2, 3])) {
    const client = new Redis({ ...address, protocol, db: 1, connectionName: "interop" });
    assert.match(String(await client.client("INFO")), new RegExp(` resp=${protocol}\\b`));
    await commands(client);
    await pipelines(client);
    assert.equal(await client.quit(), "OK");
  }
}

/**
 * Prints the port of the node that the client talks to, once that node takes a write.
 * @param {Redis} client
 * @param {string} key
 */
async function reportPort(client, key) {
  assert.equal(await client.set(key, "kept"), "OK");
  console.log((await client.info("server")).match(/tcp_port:(\d+)/)?.[1]);
}

/** @param {Address[]} sentinels */
async function sentinel(sentinels) {
  const client = new Redis({
    sentinels,
    name: MASTER_NAME,
    commandTimeout: 30_000,
    maxRetriesPerRequest: null,
  });
  client.on("error", (error) => console.error(`ioredis reconnects after: ${error.message}`));
  await reportPort(client, "before");
  await once(process.stdin, "data");
  await reportPort(client, "after");
  assert.deepEqual(await client.mget("before", "after"), ["kept", "kept"]);
  client.disconnect();
}

/** @param {Cluster} client */
async function acrossSlots(client) {
  const keys = Array.from({ length: 100 }, (_, index) => `js:item:${index}`);
  await Promise.all(keys.map((key) => client.set(key, key)));
  assert.deepEqual(await Promise.all(keys.map((key) => client.getdel(key))), keys);
  assert.deepEqual(await client.multi().set("{js}a", 1).incr("{js}b").exec(), [
    [null, "OK"],
    [null, 1],
  ]);
  await assert.rejects(client.mget(keys), /CROSSSLOT/);
  const script = "return redis.call('DEL', KEYS[1], KEYS[2])";
  assert.equal(await client.eval(script, 2, "{js}a", "{js}b"), 2);
}

/** @param {Address} address */
async function cluster(address) {
  const client = new Cluster([address]);
  client.on("error", (error) => console.error(`ioredis reconnects after: ${error.message}`));
  await acrossSlots(client);
  process.stdin.resume();
  for (let number = 0; !process.stdin.readableEnded; number++) {
    const [key, began] = [`list:js:${number % LISTS}`, Date.now()];
    const outcome = await client.rpush(key, number).then(
      () => "ok",
      (error) => {
        console.error(`${key}: ${error}`);
        return "unknown";
      },
    );
    console.log(`${outcome} ${key} ${number} ${began} ${Date.now()}`);
    await sleep(5);
  }
  await acrossSlots(client);
  client.disconnect();
}

const words = process.argv.slice(2).filter((word) => word !== "--cluster");
const addresses = words.map((word) => {
  const [host, port] = word.split(":");
  return { host, port: Number(port) };
});
assert.ok(addresses.length > 0, "usage: check.js [--cluster] HOST:PORT...");
if (process.argv.includes("--cluster")) {
  await cluster(addresses[0]);
} else {
  await (addresses.length === 1 ? single(addresses[0]) : sentinel(addresses));
}
