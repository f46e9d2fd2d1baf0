import os

import pytest


@pytest.mark.parametrize("number", range(int(os.environ["CASES"])))
def test_nothing(number):
    pass
