// Runs BullMQ jobs on Holdfast. See ../README.md for the arguments.

import assert from "node:assert/strict";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { Redis } from "ioredis";

const MASTER_NAME = "holdfast";
const PATIENCE_MS = 30_000;
const JOBS = 200;
const DELAY_MS = 500;

/** @typedef {{ host: string, port: number }} Address */
/** @typedef {import("bullmq").Job} Job */

/** @param {Job} job */
async function perform(job) {
  if (job.attemptsMade < (job.data.failures ?? 0)) {
    throw new Error("not yet");
  }
  switch (job.name) {
    case "clock":
      return Date.now();
    case "attempt":
      return job.attemptsMade + 1;
    case "total":
      return Object.values(await job.getChildrenValues()).reduce((sum, part) => sum + part);
    default:
      await sleep(job.data.millis ?? 0);
      return job.data.number ** 2;
  }
}

/**
 * @param {string} what
 * @param {() => Promise<boolean>} isDone
 */
async function waitFor(what, isDone) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await isDone())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await sleep(20);
  }
}

const numbers = Array.from({ length: JOBS }, (_, number) => number);
const squares = numbers.map((number) => number ** 2);
const retries = { attempts: 3, backoff: { type: "fixed", delay: 50 } };

/** @param {Redis} connection */
async function single(connection) {
  const queue = new Queue("jobs", { connection });
  const flows = new FlowProducer({ connection });
  const events = new QueueEvents("jobs", { connection });
  await events.waitUntilReady();
  /** @param {Job} job */
  const outcome = (job) => job.waitUntilFinished(events, PATIENCE_MS);

  const ranked = [];
  for (const priority of [3, 1, 2]) {
    ranked.push(await queue.add("square", { number: priority }, { priority }));
  }
  const worker = new Worker("jobs", perform, { connection });
  /** @type {number[]} */
  const order = [];
  worker.on("active", (job) => order.push(job.data.number));
  await Promise.all(ranked.map(outcome));
  assert.deepEqual(order, [1, 2, 3]);

  // The worker is idle by now, so these must wake it.
  worker.concurrency = 8;
  const start = Date.now();
  const delayed = await queue.add("clock", {}, { delay: DELAY_MS });
  const recovering = await queue.add("attempt", { failures: 2 }, retries);
  const doomed = await queue.add("attempt", { failures: 3 }, retries);
  const flow = await flows.add({
    name: "total",
    queueName: "jobs",
    children: numbers.map((number) => ({ name: "square", queueName: "jobs", data: { number } })),
  });
  assert.equal(
    await outcome(flow.job),
    squares.reduce((sum, square) => sum + square),
  );
  assert.ok((await outcome(delayed)) >= start + DELAY_MS);
  assert.equal(await outcome(recovering), 3);
  await assert.rejects(outcome(doomed), /not yet/);
  assert.deepEqual(await queue.getJobCounts("completed", "failed", "waiting", "active"), {
    completed: ranked.length + JOBS + 3,
    failed: 1,
    waiting: 0,
    active: 0,
  });
  await Promise.all([worker, events, flows].map((part) => part.close()));
  await queue.obliterate();
  assert.deepEqual(await connection.keys("*"), []);
}

/** @param {Redis} connection */
async function reportPort(connection) {
  console.log((await connection.info("server")).match(/tcp_port:(\d+)/)?.[1]);
}

/**
 * The leader dies while jobs are waiting, delayed, running and being added.
 * @param {Redis} connection
 */
async function acrossFailover(connection) {
  const queue = new Queue("jobs", { connection });
  // A job whose taking was committed but never answered comes back as a stalled one.
  const recovery = { lockDuration: 2000, stalledInterval: 500, maxStalledCount: JOBS };
  const worker = new Worker("jobs", perform, { connection, concurrency: 8, ...recovery });
  /** @param {Error} error */
  const note = (error) => console.error(`BullMQ goes on after: ${error.message}`);
  connection.on("error", note);
  queue.on("error", note);
  worker.on("error", note);

  /** @param {number} number */
  const add = (number) => {
    const data = { number, millis: 40, failures: number % 3 };
    // The ID makes it harmless that ioredis sends an unanswered command again.
    const options = { ...retries, jobId: `job-${number}`, delay: number % 5 ? 0 : DELAY_MS };
    return queue.add("square", data, options);
  };
  await Promise.all(numbers.slice(0, JOBS / 2).map(add));
  await waitFor("the first results", async () => (await queue.getCompletedCount()) >= 10);
  const killed = once(process.stdin, "data");
  await reportPort(connection);
  for (const number of numbers.slice(JOBS / 2, -1)) {
    await add(number);
  }
  await killed;
  await add(JOBS - 1);
  await reportPort(connection);

  await waitFor("every job", async () => (await queue.getCompletedCount()) === JOBS);
  const jobs = await Promise.all(numbers.map((number) => queue.getJob(`job-${number}`)));
  assert.deepEqual(
    jobs.map((job) => job?.returnvalue),
    squares,
  );
  await worker.close();
}

/** @type {Address[]} */
const addresses = process.argv.slice(2).map((word) => {
  const [host, port] = word.split(":");
  return { host, port: Number(port) };
});
assert.ok(addresses.length > 0, "usage: check.js HOST:PORT...");
const isGroup = addresses.length > 1;
const connection = new Redis({
  ...(isGroup ? { sentinels: addresses, name: MASTER_NAME } : addresses[0]),
  maxRetriesPerRequest: null,
});
await (isGroup ? acrossFailover(connection) : single(connection));
connection.disconnect();
