import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Queue, QueueEvents, Worker } from "bullmq";

const connection = { url: process.env.SEALKV_URL, tls: { ca: readFileSync("ca.crt") } };
const queue = new Queue<number>("numbers", { connection });
const worker = new Worker<number>("numbers", async (job) => double(job.data), { connection });

function double(number: number): number {
  assert(number >= 0, "it is negative");
  return 2 * number;
}

const events = new QueueEvents("numbers", { connection, lastEventId: "0" });
await events.waitUntilReady();

const plain = await queue.add("plain", 21);
assert.equal(await plain.waitUntilFinished(events), 42);
const delayed = await queue.add("delayed", 4, { delay: 100, priority: 2 });
assert.equal(await delayed.waitUntilFinished(events), 8);
const failing = await queue.add("failing", -1, { attempts: 2 });
await assert.rejects(failing.waitUntilFinished(events), /it is negative/);

assert.equal((await queue.getJob(failing.id!))?.attemptsMade, 2);
assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: 2, failed: 1 });
await Promise.all([worker.close(), events.close()]);
await queue.obliterate();
assert.equal(await queue.getCompletedCount(), 0);
await queue.close();
