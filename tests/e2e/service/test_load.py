"""Many clients at once. tests/bench/soak.py is the long form."""

from api import SERVICES, Client, schemas
from load import User, busy, descriptors, drive, held, start_on_tcp
from programs import wait_until


def test_mixed_calls_get_right_answers_and_leave_nothing_behind(tmp_path):
    daemon, address = start_on_tcp(tmp_path, "--threads", 2, "--cache-bytes", "1MiB")
    with daemon:
        monitor = Client(address)
        reserved, opened = held(monitor), descriptors(daemon)
        calls, deeds = drive(address, range(12), 200)
        assert calls.total() >= 2400
        assert len(deeds) == len(User.MIX)
        assert set(calls) == {
            method.name for method in schemas().FindServiceByName(SERVICES[0]).methods
        }
        wait_until(lambda: not busy(monitor), "cancelled work to end")
        stats = monitor.stats()
        assert stats.runs_cancelled
        assert stats.compiles_failed
        wait_until(lambda: held(monitor) == reserved, "memory to be freed")
        wait_until(lambda: descriptors(daemon) <= opened, "connections to be closed")
