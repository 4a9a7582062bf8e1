"""The contract for a segmentation network: an image to logits for each pixel, scored by mean IoU."""

import tensorflow as tf

from datamods import pictures
from datamods.tasks import Spec, Task


class PixelClasses(Task):
    objective = "mean_iou"

    @property
    def spec(self):
        return Spec((*self.module.size, 3), (*self.module.size, self.module.classes))

    def loss(self, batch, outputs):
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(batch["mask"], tf.int32), outputs)
        return tf.reduce_mean(losses, axis=[1, 2])

    def score(self, batch, outputs):
        truth, guess = (tf.one_hot(labels, self.module.classes) for labels in (batch["mask"], tf.argmax(outputs, -1)))
        return {"both": tf.reduce_sum(truth * guess, [1, 2]), "either": tf.reduce_sum(tf.maximum(truth, guess), [1, 2])}

    def summarise(self, split, rows):
        both, either = rows["both"].sum(axis=0, dtype=float), rows["either"].sum(axis=0, dtype=float)
        return {"loss": float(rows["loss"].mean()), "mean_iou": float((both[either > 0] / either[either > 0]).mean())}

    def draw(self, example, output):
        return pictures.named(self.module.draw(example).parts | {"prediction": pictures.coloured(output.argmax(-1))})
