"""Counts in many slots with redis-py, and prints each error."""

import itertools
import os
import time

import redis

client = redis.RedisCluster.from_url(os.environ["SEALKV_URL"], ssl_ca_certs="ca.crt")

client.mset_nonatomic({f"spread{number}": number for number in range(20)})
assert len(list(client.scan_iter("spread*"))) == 20
assert client.eval("return redis.call('GET', KEYS[1])", 1, "spread7") == b"7"

for number in itertools.cycle(range(8)):
    try:
        client.incr(f"python{number}")
    except redis.RedisError as error:
        print("failed:", error, flush=True)
    time.sleep(0.005)
