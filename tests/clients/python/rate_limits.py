"""The rate limiter `limits`, each of whose strategies is a Lua script."""

import os

from limits import parse
from limits.storage import RedisStorage
from limits.strategies import STRATEGIES

storage = RedisStorage(os.environ["SEALKV_URL"] + "?ssl_ca_certs=ca.crt")
limit = parse("3/day")

assert len(STRATEGIES) == 3
for name, strategy in STRATEGIES.items():
    limiter = strategy(storage)
    assert [limiter.hit(limit, name, "ann") for _ in range(5)] == [True] * 3 + [False] * 2, name
    assert limiter.hit(limit, name, "bob")
    assert limiter.get_window_stats(limit, name, "bob").remaining == 2, name
    limiter.clear(limit, name, "ann")
    assert limiter.hit(limit, name, "ann"), name
assert storage.reset() == 6
