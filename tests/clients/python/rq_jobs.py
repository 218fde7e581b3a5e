"""RQ. A worker runs beside this, with this file as its settings."""

import os
import time

from redis import Redis
from rq import Queue, Worker
from rq.job import JobStatus

REDIS_URL = os.environ["SEALKV_URL"] + "?ssl_ca_certs=ca.crt"

if __name__ == "__main__":
    queue = Queue(connection=Redis.from_url(REDIS_URL))
    # So that the job must wake a worker that is waiting.
    while [worker.get_state() for worker in Worker.all(queue=queue)] != ["idle"]:
        time.sleep(0.05)

    good = queue.enqueue("math.factorial", 5)
    bad = queue.enqueue("math.factorial", -1, depends_on=good)
    result, failure = good.latest_result(timeout=60), bad.latest_result(timeout=60)
    assert result and result.return_value == 120
    assert failure and "ValueError" in (failure.exc_string or "")
    assert (good.get_status(), bad.get_status()) == (JobStatus.FINISHED, JobStatus.FAILED)
    assert queue.failed_job_registry.get_job_ids() == [bad.id]
