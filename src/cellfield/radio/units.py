"""Powers in watts and in dBm. Each function takes a number or an array."""

from typing import Any

import numpy as np


def watts(power_dbm: Any) -> Any:
    return 10 ** (power_dbm / 10 - 3)


def dbm(power_w: Any) -> Any:
    return 10 * np.log10(power_w) + 30
