"""Counts with redis-py, wherever the primary is, and prints each error."""

import os
import time
from typing import Any

import redis
from redis.sentinel import Sentinel

pairs = (host.rsplit(":", 1) for host in os.environ["SEALKV_HOSTS"].split(","))
hosts = [(name, int(port)) for name, port in pairs]
login: dict[str, Any] = {"username": "app", "password": os.environ["SEALKV_PASSWORD"]}
options: dict[str, Any] = login | {"ssl": True, "ssl_ca_certs": "ca.crt"}
client = Sentinel(hosts, sentinel_kwargs=options, **options).master_for("sealkv")

while True:
    try:
        client.incr("python")
    except redis.RedisError as error:
        print("failed:", error, flush=True)
    time.sleep(0.01)
