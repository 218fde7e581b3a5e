import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { BasicClientSideCache, createClient } from "redis";

const [url, socket] = [process.env.SEALKV_URL, { tls: true, ca: readFileSync("ca.crt") } as const];
const cache = new BasicClientSideCache();
const reader = await createClient({ url, socket, RESP: 3, clientSideCache: cache }).connect();
const writer = await createClient({ url, socket }).connect();

await writer.set("colour", "red");
assert.equal(await reader.get("colour"), "red");
assert.equal(await reader.get("colour"), "red");
assert.equal(cache.stats().hitCount, 1);

await Promise.all([once(cache, "invalidate"), writer.set("colour", "green")]);
assert.equal(await reader.get("colour"), "green");

await Promise.all([reader.close(), writer.close()]);
