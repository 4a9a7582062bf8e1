"""Which answers a task gives."""

from datamods.prediction.base import Predictor
from datamods.prediction.classes import Classes, Vectors
from datamods.prediction.dense import Enlarged, Masks
from datamods.prediction.pose import Joints
from datamods.tasks import Classification, PoseEstimation, Prototypes, Segmentation, Task, Upscaling

_PREDICTORS = {
    Classification: Classes,
    Prototypes: Vectors,
    Upscaling: Enlarged,
    Segmentation: Masks,
    PoseEstimation: Joints,
}


def predictor_of(task: Task) -> type[Predictor]:
    return next((predictor for kind, predictor in _PREDICTORS.items() if isinstance(task, kind)), Predictor)
