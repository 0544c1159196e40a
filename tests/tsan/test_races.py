"""The daemon under ThreadSanitizer, which makes it exit with 66 after a report. See `make tsan`."""

import pytest

from load import drive, start_on_tcp


def test_concurrent_clients_meet_no_race(tmp_path):
    daemon, address = start_on_tcp(tmp_path, "--threads", 2, "--cache-bytes", "1MiB")
    with daemon:
        drive(address, range(8), 200)


def test_planted_races_are_reported(tmp_path):
    daemon, address = start_on_tcp(tmp_path, "--threads", 2, env={"GED_PLANT_RACES": "1"})
    try:
        drive(address, range(4), 200)
    finally:
        with pytest.raises(AssertionError, match="ThreadSanitizer"):
            daemon.stop()
    assert daemon.process.returncode == 66
    assert "'planted_in_kernels'" in daemon.log
    assert "'planted_in_calls'" in daemon.log
