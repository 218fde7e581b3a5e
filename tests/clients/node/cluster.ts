// Counts in many slots with ioredis, and prints each error.

import { readFileSync } from "node:fs";
import { Cluster } from "ioredis";

const { hostname: host, port, username, password } = new URL(process.env.SEALKV_URL!);
const client = new Cluster([{ host, port: Number(port) }], {
  dnsLookup: (name, done) => done(null, name),
  redisOptions: { username, password, tls: { ca: readFileSync("ca.crt") } },
});

let count = 0;
setInterval(() => client.incr(`node${count++ % 8}`).catch((error) => console.log("failed:", error)), 5);
