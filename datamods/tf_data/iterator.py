"""A dataset whose eager iterator takes a third of the time for each batch.

Of the 150 microseconds that TensorFlow's own `next` takes, 110 go on Python that rebuilds any possible structure, and
hold its lock. A flat dict of tensors needs none of that.
"""

from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops.iterator_ops import OwnedIterator  # `tf.data.Iterator` is only its abstract base.


class _Iterator(OwnedIterator):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        self._names, self._handle = sorted(self.element_spec), tf.nest.flatten(self, expand_composites=True)[0]
        self._types = [self.element_spec[name].dtype.as_datatype_enum for name in self._names]
        self._shapes = [None] * len(self._names)

    def __next__(self) -> Any:
        if not tf.executing_eagerly():
            return super().__next__()
        try:
            values = tf.raw_ops.IteratorGetNext(
                iterator=self._handle, output_types=self._types, output_shapes=self._shapes
            )
        except tf.errors.OutOfRangeError:
            raise StopIteration from None
        return dict(zip(self._names, values))


class FlatDataset(tf.data.Dataset):
    """The same as a dataset of flat dicts of tensors."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._dataset]

    @property
    def element_spec(self) -> Any:
        return self._dataset.element_spec

    def __iter__(self) -> Any:
        # Asynchronous execution would report the end of the data too late.
        quick = tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution()
        return _Iterator(self) if quick else super().__iter__()
