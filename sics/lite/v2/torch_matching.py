"""Computes the patch cosines of many pairs at once on a GPU. They are most of the matching."""

from collections.abc import Sequence

import numpy as np
import torch

from sics.lite.v2.features import SubjectFeatures
from sics.lite.v2.matching import Projection
from sics.runtime.torch_state import default_torch_state


def batched_cosines(
    projection: Projection, pairs: Sequence[Sequence[SubjectFeatures]], device: str
) -> list[np.ndarray]:
    """`Matcher.cosines` for each (reference, generated) pair."""
    with default_torch_state(), torch.no_grad():
        patches = np.array([[image.patches for image in pair] for pair in pairs])
        rows, centre, directions = (
            torch.from_numpy(array).to(device).float()
            for array in (patches, projection.centre, projection.directions)
        )
        rows = rows - centre
        rows = torch.nn.functional.normalize(rows - rows @ directions @ directions.T, dim=-1)
        return list((rows[:, 0] @ rows[:, 1].mT).cpu().numpy())
