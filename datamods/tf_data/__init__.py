"""Where the data half meets TensorFlow. Nothing here is imported until a `tf.data.Dataset` is asked for."""
