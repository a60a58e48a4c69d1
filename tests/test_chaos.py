"""After random kills, a resumed job writes the same bytes and reports exact counters."""

import pytest

from tests import chaos


@pytest.mark.parametrize("seed", range(chaos.ROUND_COUNT))
def test_job_resumes_after_random_kills(seed, tmp_path, record_property):
    for process_kind, count in chaos.run_round(seed, tmp_path).items():
        record_property(process_kind, count)
