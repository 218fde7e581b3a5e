import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Redis } from "ioredis";

const client = new Redis(process.env.SEALKV_URL!, { tls: { ca: readFileSync("ca.crt") } });
await client.set("greeting", "hello", "EX", 60);

assert.equal(await client.get("greeting"), "hello");
const replies = await client.multi().hset("user", { name: "ann" }).hgetall("user").exec();
assert.deepEqual(replies?.map(([error, reply]) => error ?? reply), [1, { name: "ann" }]);
assert.deepEqual((await client.scanStream().toArray()).flat().toSorted(), ["greeting", "user"]);
assert.equal(await client.eval("return redis.call('INCRBY', KEYS[1], ARGV[1])", 1, "n", 7), 7);

const other = client.duplicate();
const popped = other.blpop("queue", 60);
await client.rpush("queue", "job");
assert.deepEqual(await popped, ["queue", "job"]);

await other.subscribe("news");
const message = once(other, "message");
assert.equal(await client.publish("news", "rain"), 1);
assert.deepEqual(await message, ["news", "rain"]);

await Promise.all([client.quit(), other.quit()]);
