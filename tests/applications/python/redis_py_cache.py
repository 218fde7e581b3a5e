import os
import time

import redis
from redis.cache import CacheConfig

url = os.environ["SEALKV_URL"] + "?ssl_ca_certs=ca.crt"
reader = redis.Redis.from_url(url, protocol=3, cache_config=CacheConfig())
writer = redis.Redis.from_url(url)

for colour in [b"red", b"green", b"blue"]:
    writer.set("colour", colour)
    deadline = time.monotonic() + 10
    while reader.get("colour") != colour:
        assert time.monotonic() < deadline, f"the cache never learned of {colour!r}"
        time.sleep(0.01)
    cache = reader.get_cache()
    assert cache and cache.size == 1
