"""Runs RQ jobs on Holdfast. See ../README.md."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import jobs
from redis import Redis
from rq.command import send_shutdown_command
from rq.job import Job, JobStatus

from rq import Queue, Retry, Worker

PATIENCE_SECONDS = 30
JOBS = 20
DELAY_SECONDS = 2


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def wait_for(what: str, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.02)


def outcome(job: Job) -> object:
    wait_for(str(job.description), lambda: job.get_status() == JobStatus.FINISHED)
    return job.return_value(refresh=True)


def run_jobs(queue: Queue) -> None:
    start = time.time()
    delayed = queue.enqueue_in(timedelta(seconds=DELAY_SECONDS), jobs.clock)
    recovering = queue.enqueue(jobs.flaky, 2, retry=Retry(max=2, interval=[0, 1]))
    doomed = queue.enqueue(jobs.flaky, 3, retry=Retry(max=2))
    batch = [queue.enqueue(jobs.square, number) for number in range(JOBS)]
    joined = queue.enqueue(jobs.total, depends_on=list(batch))

    # This blocks on the job's stream of results.
    result = delayed.latest_result(timeout=PATIENCE_SECONDS)
    assert result and result.return_value, "the delayed job gave no result"
    # RQ schedules in whole seconds.
    expect("the delay", result.return_value >= int(start) + DELAY_SECONDS, True)

    squares = [number * number for number in range(JOBS)]
    expect("results", [outcome(job) for job in batch], squares)
    expect("a job with dependencies", outcome(joined), sum(squares))
    expect("attempts", outcome(recovering), 3)
    wait_for("a job to run out of retries", lambda: doomed.get_status() == JobStatus.FAILED)
    expect("failed jobs", queue.failed_job_registry.get_job_ids(), [doomed.id])
    expect("the fourth attempt", outcome(doomed.requeue()), 4)
    expect("jobs left", queue.count, 0)


def main() -> None:
    url = f"redis://{sys.argv[1]}"
    connection = Redis.from_url(url, socket_timeout=2 * PATIENCE_SECONDS)
    command = [sys.executable, "-B", "-m", "rq.cli", "worker", "--with-scheduler", "--url", url]
    # In a group of its own, which its scheduler and its jobs share.
    worker = subprocess.Popen(
        [*command, "--name=check"],
        cwd=Path(__file__).parent,
        stdout=sys.stderr,
        start_new_session=True,
    )
    try:
        run_jobs(Queue(connection=connection))
        expect("workers", Worker.count(connection), 1)
        send_shutdown_command(connection, "check")
        # Its exit can take a minute, if UNSUBSCRIBE is answered before RQ stops its listener.
        wait_for("the worker to sign off", lambda: Worker.count(connection) == 0)
    finally:
        if worker.poll() is None:
            os.killpg(worker.pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
