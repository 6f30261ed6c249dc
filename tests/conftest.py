import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which the project may not ship."""
    folder = os.environ.get("CELLFIELD_DATA")
    if not folder:
        pytest.skip("set CELLFIELD_DATA to the folder of real data sets")
    return Path(folder)
