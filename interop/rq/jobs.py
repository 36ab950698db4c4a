"""What the worker runs. RQ takes no job from the main module."""

import time

from rq import get_current_job


def square(number: int) -> int:
    return number * number


def clock() -> float:
    return time.time()


def flaky(failures: int) -> int:
    """Fails that many times, and then gives the number of the attempt."""
    job = get_current_job()
    assert job is not None
    attempt = job.connection.incr(f"attempts:{job.id}")
    assert isinstance(attempt, int)
    if attempt <= failures:
        raise ValueError("not yet")
    return attempt


def total() -> int:
    """Adds up the results of the jobs that this one depends on."""
    job = get_current_job()
    assert job is not None
    return sum(earlier.return_value() or 0 for earlier in job.fetch_dependencies())
