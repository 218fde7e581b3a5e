"""Celery, with the store as its broker and for its results. A worker runs beside this."""

import os

from celery import Celery, chord

url = os.environ["SEALKV_URL"] + "/0?ssl_cert_reqs=required&ssl_ca_certs=ca.crt"
app = Celery("tasks", broker=url, backend=url)


@app.task(name="divide")
def divide(dividend: int, divisor: int) -> int:
    return dividend // divisor


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


if __name__ == "__main__":
    assert divide.delay(84, 2).get() == 42
    assert isinstance(divide.delay(1, 0).get(propagate=False), ZeroDivisionError)
    assert chord(divide.s(60, divisor) for divisor in (1, 2, 3))(total.s()).get() == 110
    # Workers are controlled through pub/sub.
    [answer] = app.control.ping(timeout=60, limit=1)
    assert list(answer.values()) == [{"ok": "pong"}]
