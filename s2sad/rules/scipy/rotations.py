"""`scipy.spatial.transform`: its compiled functions, through the twins that it has in Python."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, _rotation_cy, _rotation_xp

from s2sad.rules.common import cast
from s2sad.rules.registry import composite
from s2sad.rules.samples import Sample, fraction, real, signed

VECTORS, ANY = real(fraction(2, 3)), real(signed(2, 4))
UNITS = ANY._replace(finish=lambda q: q / np.linalg.norm(q, axis=1, keepdims=True))
MATRICES = Sample(
    (2, 3), finish=lambda v: Rotation.from_rotvec(v).as_matrix(), may_be_complex=False
)
EXAMPLES: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("as_matrix", "as_rotvec", "as_mrp", "as_quat", "inv", "magnitude"), (UNITS,)),
    **dict.fromkeys(("from_rotvec", "from_mrp"), (VECTORS,)),
    "from_quat": (ANY,),
    "from_matrix": (MATRICES,),
    "from_euler": ("zyx", VECTORS),
    "as_euler": (UNITS, "zyx"),
    "apply": (UNITS, VECTORS),
    "compose_quat": (UNITS, UNITS),
    "pow": (UNITS, real(fraction())),
}


def _register(name: str, arguments: tuple[Any, ...]) -> None:
    twin = getattr(_rotation_xp, name)

    @composite(getattr(_rotation_cy, name), examples=[arguments])
    def definition(*args: Any, **options: Any) -> Any:
        given = [cast(x, float) if isinstance(x, np.ndarray) else x for x in args]
        return np.array(twin(*given, **options))


for each in EXAMPLES.items():
    _register(*each)
