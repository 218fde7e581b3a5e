// Counts with ioredis, wherever the primary is, and prints each error.

import { readFileSync } from "node:fs";
import { Redis } from "ioredis";

const [password, tls] = [process.env.SEALKV_PASSWORD, { ca: readFileSync("ca.crt") }];
const hosts = process.env.SEALKV_HOSTS!.split(",").map((host) => host.split(":"));
const client = new Redis({
  name: "sealkv",
  sentinels: hosts.map(([host, port]) => ({ host, port: Number(port) })),
  sentinelUsername: "app",
  sentinelPassword: password,
  sentinelTLS: tls,
  enableTLSForSentinelMode: true,
  username: "app",
  password,
  tls,
});

setInterval(() => client.incr("node").catch((error) => console.log("failed:", error)), 10);
