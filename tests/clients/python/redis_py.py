"""redis-py, in both versions of the protocol."""

import os
import socket
import ssl
from urllib.parse import urlsplit

import redis

client = redis.Redis.from_url(os.environ["SEALKV_URL"], ssl_ca_certs="ca.crt")
client.set("greeting", "hello", ex=60)


def check_data(client: redis.Redis) -> None:
    client.hset("user", mapping={"name": "ann", "visits": 1})
    client.zadd("scores", {"ann": 1.5, "bob": 2})
    assert client.hgetall("user") == {b"name": b"ann", b"visits": b"1"}
    assert client.zscore("scores", "ann") == 1.5
    assert set(client.scan_iter()) == {b"user", b"scores"}


def check_watch(client: redis.Redis) -> None:
    with client.pipeline() as pipeline:
        pipeline.watch("balance")
        client.set("balance", 5)
        pipeline.multi()
        pipeline.set("balance", 0)
        try:
            pipeline.execute()
            raise AssertionError("the transaction missed a change")
        except redis.WatchError:
            pass
        pipeline.incr("balance")
        pipeline.get("balance")
        assert pipeline.execute() == [6, b"6"]


def check_lock(client: redis.Redis) -> None:
    rival = client.lock("lock", timeout=100)
    with client.lock("lock", timeout=100) as lock:
        assert not rival.acquire(blocking=False)
        assert lock.extend(100) and client.pttl("lock") > 100_000
    assert rival.acquire(blocking=False) and rival.owned()


def check_messages(client: redis.Redis) -> None:
    with client.pubsub() as subscriber:
        subscriber.psubscribe("news.*")
        assert subscriber.get_message(timeout=60)
        assert client.publish("news.today", "rain") == 1
        message = subscriber.get_message(timeout=60)
        assert message and (message["channel"], message["data"]) == (b"news.today", b"rain")
    client.rpush("queue", "job")
    assert list(client.blpop(["empty", "queue"], timeout=60) or []) == [b"queue", b"job"]


def check_strict_certificates() -> None:
    """From Python 3.13 on, these checks are the default."""
    context = ssl.create_default_context(cafile="ca.crt")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    url = urlsplit(os.environ["SEALKV_URL"])
    plain = socket.create_connection((url.hostname, url.port or 0))
    with context.wrap_socket(plain, server_hostname=url.hostname) as tls:
        assert tls.version() == "TLSv1.3"


assert client.get("greeting") == b"hello" and 0 < client.ttl("greeting") <= 60
check_strict_certificates()
for protocol in (2, 3):
    url = f"{os.environ['SEALKV_URL']}/{protocol}?protocol={protocol}"
    with redis.Redis.from_url(url, ssl_ca_certs="ca.crt") as versioned:
        assert int(versioned.client_info()["resp"]) == protocol
        for check in (check_data, check_watch, check_lock, check_messages):
            check(versioned)
