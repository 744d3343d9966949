import sys
from pathlib import Path

import pytest

from jobs import output_of


@pytest.mark.parametrize("first", [0, 1500])
def test_tiled_does_all_that_the_direct_call_does(first):
    report = output_of(sys.executable, Path(__file__).with_name("drawn_programs.py"), first, 1500)
    assert ": 0 differ" in report
