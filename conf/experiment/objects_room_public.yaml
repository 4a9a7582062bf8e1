# @package _global_
# python train.py experiment=objects_room_public
# DeepMind's Objects Room files, downloaded once: about 7 GB, and 16.4 GB of cache. data.limit shrinks the cache.
defaults:
  - override /data: objects_room

data:
  path: https://storage.googleapis.com/multi-object-datasets/objects_room/objects_room_train.tfrecords
  val_fraction: 0.01
  extra:
    six_objects: https://storage.googleapis.com/multi-object-datasets/objects_room/objects_room_test_six_objects.tfrecords
    empty_room: https://storage.googleapis.com/multi-object-datasets/objects_room/objects_room_test_empty_room.tfrecords
    identical_color: https://storage.googleapis.com/multi-object-datasets/objects_room/objects_room_test_identical_color.tfrecords
