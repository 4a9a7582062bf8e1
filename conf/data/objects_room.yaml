# python train.py data=objects_room data.path=objects_room_train.tfrecords
# Generated from the defaults of datamods.ObjectsRoom.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.ObjectsRoom
path: null                  # a file, a folder, a glob, a zip or tar, or an address such as https:// or gs://; null uses
                            # demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
extra:                      # more evaluation sets, scored when training ends; one that has a variant's name is read as
                            # that variant
  six_objects: null
  empty_room: null
  identical_color: null
val_fraction: 0.1           # share of path that is held out if nothing else gives validation data; the same for every
                            # seed
splits:                     # the folder names or column values of each split, where they are not the usual ones
  train: null               # one name or a list; once it is set, folders and values that no split names are left out
  val: null                 # [] says that no name means this split
  test: null
group: null                 # a regular expression on each example's name; examples with the same first group stay in
                            # one split
limit: null                 # use only this many examples of path
skip_bad: false             # list and leave out damaged examples, in place of stopping at the first
store: raw                  # jpeg keeps pictures and frames in about a tenth of the room; it is lossy, with or without
                            # the cache
store_quality: 90           # of data.store=jpeg
batch_size: 32              # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
variant: train              # train, six_objects, empty_room or identical_color
records:                    # splits by position, as [first, past the last]; train defaults to what the others leave
  train: null
  val: null
  test: null
max_objects: null           # keep only scenes with at most this many objects, after splitting
window: null                # [top, left, bottom, right] to cut from every scene, in pixels
size: null                  # [height, width] to resize to: bilinear for images, nearest for masks
masks: exact                # exact refuses values other than 0 and 255; argmax gives each pixel to its strongest mask
value_range: [0.0, 1.0]     # of image
mean: null                  # subtracted from each channel of image, in the units of value_range
std: null                   # then divides each channel
border: reflect             # what geometric ops show past the edge; constant is black, and belongs to mask 0
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment: {}                 # training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom
                            # within each
