"""Runs Celery jobs, with Holdfast as broker and result store. See ../README.md."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from celery import Celery, Task, chord, group

PATIENCE_SECONDS = 30
JOBS = 100
DELAY_SECONDS = 1

# The worker imports this file too, and has other arguments.
URL = os.environ.setdefault("CHECK_URL", f"redis://{sys.argv[-1]}")
app = Celery("check", broker=f"{URL}/0", backend=f"{URL}/1")
app.conf.task_acks_late = True


@app.task(name="square")
def square(number: int) -> int:
    return number * number


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


@app.task(name="clock")
def clock() -> float:
    return time.time()


@app.task(name="flaky", bind=True, max_retries=2)
def flaky(task: "Task[Any, int]", failures: int) -> int:
    """Fails that many times, and then gives the number of the attempt."""
    if task.request.retries < failures:
        raise task.retry(exc=ValueError("not yet"), countdown=0.1)
    return task.request.retries + 1


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")


def run_jobs() -> None:
    squares = [number * number for number in range(JOBS)]
    batch = group([square.s(number) for number in range(JOBS)]).apply_async()
    expect("a group", batch.get(PATIENCE_SECONDS), squares)

    # The worker is idle by now, so these must wake it.
    start = time.time()
    delayed = clock.apply_async(countdown=DELAY_SECONDS)
    recovering, doomed = flaky.delay(2), flaky.delay(3)
    joined = chord([square.s(number) for number in range(JOBS)], total.s()).apply_async()
    chained = (square.s(3) | square.s()).apply_async()

    expect("a chord", joined.get(PATIENCE_SECONDS), sum(squares))
    expect("a chain", chained.get(PATIENCE_SECONDS), 81)
    expect("attempts", recovering.get(PATIENCE_SECONDS), 3)
    failure = doomed.get(PATIENCE_SECONDS, propagate=False)
    expect("no retries left", (doomed.state, repr(failure)), ("FAILURE", "ValueError('not yet')"))
    expect("the delay", delayed.get(PATIENCE_SECONDS) >= start + DELAY_SECONDS, True)
    answers = app.control.ping(timeout=PATIENCE_SECONDS, limit=1)
    expect("a broadcast", answers, [{"celery@check": {"ok": "pong"}}])


def main() -> None:
    command = [sys.executable, "-B", "-m", "celery", "--app=check", "worker", "--hostname=check"]
    command += ["--pool=threads", "--concurrency=4", "--without-mingle"]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=sys.stderr) as worker:
        try:
            run_jobs()
        finally:
            worker.kill()


if __name__ == "__main__":
    main()
