import threading

import pytest

from skillbench.executor import in_threads

pytestmark = pytest.mark.quick


def test_jobs_run_side_by_side_and_all_are_delivered():
    meeting, found = threading.Barrier(3, timeout=30), []

    def work(number):
        meeting.wait()
        return number * 2

    with in_threads(work, 3, cancel=meeting.abort) as executor:
        for number in range(9):
            executor.submit(number, found.append)
        executor.wait()
    assert sorted(found) == list(range(0, 18, 2))


def test_one_thread_keeps_the_order_and_few_jobs_wait():
    found = []
    with in_threads(lambda number: number, 1, cancel=lambda: None, queued=2) as executor:
        for number in range(200):
            executor.submit(number, found.append)
            assert len(found) >= number - 1
        executor.wait()
    assert found == list(range(200))


def test_a_failed_job_stops_the_others():
    cancelled, started = threading.Event(), []

    def work(number):
        started.append(number)
        if number == 1:
            raise OSError("No space left")
        assert cancelled.wait(30)

    def submit_all():
        with in_threads(work, 2, cancelled.set) as executor:
            for number in range(50):
                executor.submit(number, lambda _: None)

    with pytest.raises(OSError, match="No space left"):
        submit_all()
    assert (cancelled.is_set(), sorted(started)) == (True, [0, 1])
