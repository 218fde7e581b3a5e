"""Flask-Session, which keeps each session in the store and only its id in the cookie."""

import os

import redis
from flask import Flask, session
from flask_session import Session

store = redis.Redis.from_url(os.environ["SEALKV_URL"], ssl_ca_certs="ca.crt")
app = Flask(__name__)
app.config.update(TESTING=True, SESSION_TYPE="redis", SESSION_REDIS=store)
Session(app)


@app.get("/visit")
def visit() -> str:
    session["visits"] = session.get("visits", 0) + 1
    return str(session["visits"])


@app.get("/leave")
def leave() -> str:
    session.clear()
    return ""


ann, bob = app.test_client(), app.test_client()
assert [browser.get("/visit").text for browser in (ann, ann, bob, ann)] == ["1", "2", "1", "3"]
assert [store.ttl(key) > 0 for key in store.scan_iter("session:*")] == [True, True]
ann.get("/leave")
assert store.dbsize() == 1
assert ann.get("/visit").text == "1"
