import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from pipelines import storage
from pipelines.retraining.lease import Claim, Lease, Locked, hold


@pytest.fixture
def lock(place):
    return f"{place}/lock.json"


def winners(lock, rivals=6):
    barrier = Barrier(rivals)

    def attempt(_):
        barrier.wait()
        try:
            Lease(lock, 60).acquire()
        except Locked:
            return 0
        return 1

    with ThreadPoolExecutor(rivals) as pool:
        return sum(pool.map(attempt, range(rivals)))


def leave_claim(lock, seconds):
    claim = Claim(token="theirs", host="elsewhere", process=1, expires=time.time() + seconds)
    storage.write(lock, claim.model_dump_json().encode())


def test_one_of_many_rivals_gets_a_new_lock(lock):
    assert winners(lock) == 1


def test_the_lock_of_another_host_holds_until_it_expires_and_then_goes_to_one_rival(lock):
    leave_claim(lock, 60)
    assert winners(lock) == 0
    leave_claim(lock, -0.01)
    assert winners(lock) == 1


def test_a_holder_keeps_its_lock_beyond_one_term_and_frees_it_at_the_end(lock):
    with hold(lock, 1.2):
        first = Claim.model_validate_json(storage.read(lock)).expires
        while Claim.model_validate_json(storage.read(lock)).expires == first:
            assert time.time() < first + 20
            time.sleep(0.1)
    assert winners(lock) == 1


def test_a_stalled_holder_learns_that_it_has_lost_the_lock_and_cannot_free_it(lock):
    stalled, successor = Lease(lock, 0.01), Lease(lock, 60)
    stalled.acquire()
    time.sleep(0.02)
    successor.acquire()
    with pytest.raises(Locked, match="expired"):
        stalled.renew()
    stalled.release()
    assert winners(lock) == 0
    successor.renew()


def test_a_job_killed_on_this_host_is_not_waited_for(tmp_path):
    lock = str(tmp_path / "lock.json")
    script = (
        "import sys; from pipelines.retraining.lease import Lease; Lease(sys.argv[1], 600).acquire(); print(); input()"
    )
    with subprocess.Popen([sys.executable, "-uc", script, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        assert winners(lock) == 0
        job.kill()
    assert winners(lock) == 1
