import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createClient } from "redis";

const client = await createClient({
  url: process.env.SEALKV_URL,
  socket: { tls: true, ca: readFileSync("ca.crt") },
}).connect();
await client.set("greeting", "hello", { expiration: { type: "EX", value: 60 } });

assert.equal(await client.get("greeting"), "hello");
assert.deepEqual(await client.multi().incr("n").incrBy("n", 2).exec(), [1, 3]);
await client.zAdd("scores", { value: "ann", score: 1.5 });
assert.deepEqual(await client.zRangeWithScores("scores", 0, -1), [{ value: "ann", score: 1.5 }]);

const id = await client.xAdd("events", "*", { kind: "login" });
await client.xGroupCreate("events", "audit", "0");
await client.xReadGroup("audit", "ann", { key: "events", id: ">" });
assert.equal((await client.xPending("events", "audit")).firstId, id);
assert.equal(await client.xAck("events", "audit", id), 1);

const [subscriber, inbox] = [await client.duplicate().connect(), new EventEmitter()];
await subscriber.subscribe("news", (text) => inbox.emit("message", text));
const message = once(inbox, "message");
assert.equal(await client.publish("news", "rain"), 1);
assert.deepEqual(await message, ["rain"]);

await Promise.all([client.close(), subscriber.close()]);
