"""Head boxes for PCKh, which MPII keeps in a file of their own."""

import numpy as np

from datamods.errors import DataError, located
from datamods.formats.arrays import read_array
from datamods.formats.text import read_json
from datamods.modules.pose.subjects import head_length


def read_head_sizes(path: str) -> np.ndarray:
    """Returns PCKh's length for each (x0, y0, x1, y1) in a JSON list, a `.npy` file, or MPII's `gt_valid.mat`."""
    try:
        if path.lower().endswith(".mat"):
            from scipy.io import loadmat

            boxes = np.moveaxis(loadmat(path)["headboxes_src"], -1, 0)
        else:
            boxes = read_json(path) if path.lower().endswith(".json") else read_array(path, ["head_boxes"])
        with located(path):
            return np.array([head_length(box) for box in boxes], np.float32)
    except ImportError:
        raise DataError(f"{path}: reading .mat files needs SciPy. Install datamods' `pose` extra.") from None
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path}: cannot be read as head boxes ({error}). Give four numbers for each person.") from None
