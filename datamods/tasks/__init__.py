"""Model contracts: for each task, what goes into a network, what comes out, the loss and the metrics."""

from datamods.tasks.base import Rows, Spec, Task
from datamods.tasks.classification import Classification
from datamods.tasks.episodes import Prototypes, few_shot
from datamods.tasks.pose import PoseEstimation
from datamods.tasks.scenes import Decomposition, Segmentation
from datamods.tasks.sr import Upscaling
from datamods.tasks.srgan import Adversarial

__all__ = [
    "Adversarial", "Classification", "Decomposition", "PoseEstimation", "Prototypes", "Rows", "Segmentation", "Spec",
    "Task", "Upscaling", "few_shot",
]  # fmt: skip
