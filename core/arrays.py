"""Array types."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[Any]  # float32, which the checker loses track of in arithmetic
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

# What files hold: JSON values, arrays, random generators and the storable types, nested.
Data: TypeAlias = dict[str, Any]
