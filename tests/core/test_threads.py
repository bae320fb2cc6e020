import os
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

from nucseg.core import workers
from nucseg.core.threads import get_thread_count, map_parallel, map_ranges, use_threads


def get_thread_of_each_item(count):
    barrier = threading.Barrier(count, timeout=30)
    with use_threads(count):
        return set(map_parallel(lambda _: (barrier.wait(), threading.current_thread())[1], range(count)))


def test_results_are_in_order_and_nested_calls_have_one_thread():
    with use_threads(3):
        assert map_parallel(lambda item: (item, get_thread_count()), range(50)) == [(item, 1) for item in range(50)]
        assert map_ranges(lambda *span: span, 10, 3) == [(0, 3), (3, 6), (6, 10)]
        assert get_thread_count() == 3


def test_the_first_error_is_raised():
    def check_item(item):
        if item >= 7:
            raise ValueError(item)

    with use_threads(4), pytest.raises(ValueError, match=r"^7$"):
        map_parallel(check_item, range(100))


def test_workers_are_reused_and_exit_when_idle(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_TIMEOUT", 30)
    assert get_thread_of_each_item(3) == get_thread_of_each_item(3)
    monkeypatch.setattr(workers, "_IDLE_TIMEOUT", 1e-4)
    for delay in np.linspace(0, 3e-4, 100):  # some calls coincide with the timeout
        time.sleep(delay)
        threads = get_thread_of_each_item(3) - {threading.current_thread()}
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()


def test_idle_workers_keep_no_results():
    with use_threads(2):
        reference = weakref.ref(map_parallel(np.zeros, [1, 2])[1])
    assert reference() is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_a_forked_child_can_use_threads():
    program = """
import os, threading
from nucseg.core.threads import map_parallel, use_threads
with use_threads(2):
    map_parallel(abs, [1, 2])
    if not (pid := os.fork()):
        os._exit(sum(map_parallel(abs, [-1, -2])))
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60).split() == ["3", "1"]
