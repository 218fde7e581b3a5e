"""Django's own Redis cache."""

import os

from django.conf import settings
from django.core.cache import cache

CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": os.environ["SEALKV_URL"] + "?ssl_ca_certs=ca.crt",
    }
}
settings.configure(CACHES=CACHES)

cache.set("profile", {"name": "ann", "tags": {1, 2}}, timeout=60)
assert cache.get("profile") == {"name": "ann", "tags": {1, 2}}
assert not cache.add("profile", "other") and cache.add("visits", 1)
assert cache.incr("visits", 4) == 5
cache.set_many({"a": 1, "b": [2]})
assert cache.get_many(["a", "b", "c"]) == {"a": 1, "b": [2]}
assert cache.touch("profile", None) and not cache.touch("absent", 60)
assert cache.delete("a") and not cache.has_key("a")
cache.clear()
assert cache.get("profile") is None
