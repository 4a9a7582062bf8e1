# python train.py data=pose data.path=people/train.json
# Generated from the defaults of datamods.Pose.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.Pose
path: null                  # a file, a folder, a glob, a zip or tar, or an address such as https:// or gs://; null uses
                            # demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
extra: {}                   # more evaluation sets, each under a name of yours, scored when training ends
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
batch_size: 16              # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
image_dir: null             # the folder of an annotation file's photos; null looks beside the file and one level up
skeleton: null              # coco, aic, mpii, hand, hand_cpm or a YAML file like conf/skeleton's; null takes it from
                            # the annotations
category: null              # the name or id of the COCO category to read, where a file has several skeletons
head_boxes: null            # for PCKh: a .mat, .npy or .json with one box for each person of val_path, or else of path
size: null                  # [height, width] of image; null is the records' own size, or 128 for annotations
heatmap_size: null          # [height, width] of heatmaps; null is a quarter of size
sigma: 2.0                  # spread of each joint's peak, in heatmap pixels
background: true            # false leaves out the last map, which is 1 less the most of the others
padding: 1.25               # the frame is the person's box and joints, widened to the frame's shape, times this
cover_joints: true          # false frames the box alone, as published scores do, and loses the joints that a box misses
context: null               # how much photo is kept for rotating and zooming out, in diagonals of the frame; null is
                            # what the ops reach
boxes_path: null            # a detector's boxes on the evaluation photos, in COCO's results format; they give
                            # detector_coco_ap
original: false             # true adds original: the crop before geometry
value_range: [0.0, 1.0]     # of image; Convolutional Pose Machines' weights expect [-0.5, 0.496]
mean: null                  # subtracted from each channel of image, in the units of value_range
std: null                   # then divides each channel
border: constant            # what shows past the edge of the photo; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom
                            # within each
  crop: {p: 1.0, fraction: 0.05}
  rotate: {p: 1.0, degrees: 30.0}
  flip: {_target_: datamods.augment.FlipIfPaired, p: null}
  zoom: {p: 1.0, scale: [0.77, 1.0]}
  brightness: {p: 1.0, delta: 0.1}
  contrast: {p: 1.0, factor: [0.7, 1.0]}
  hue: {p: 1.0}
  saturation: {p: 1.0, factor: [0.1, 1.1]}
  half_body:                # Frames the labelled joints of the upper or the lower body alone.
    _target_: datamods.augment.HalfBody
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    least: 9                # labelled joints that a person must have
    upper_chance: 0.7       # of the upper half, if both will do: that takes 2 joints, and the lower 3
    padding: 1.5            # the frame is the joints' extent, widened to the frame's shape, times this
    lower: null             # the lower half's joints, from 0; null is those named hip, pelvis, knee, ankle, heel, foot
                            # or toe
  widen:                    # Widens or narrows the view about the centre, as pose's recipes scale a person's box.
    _target_: datamods.augment.Widen
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    spread: uniform         # of its draws: uniform, or normal and then clipped or truncated at the largest
    sigmas: 1.0             # standard deviations of that normal in the largest
    fraction: 0.35          # largest change of the view's sides, either way
