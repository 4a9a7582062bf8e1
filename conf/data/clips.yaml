# python train.py data=clips data.path=ucfTrainTestlist/trainlist01.txt data.val_path=ucfTrainTestlist/testlist01.txt
# Generated from the defaults of datamods.Clips.
defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters
_target_: datamods.Clips
path: null                  # a file, a folder, a glob, a zip or tar, or an address such as https:// or gs://; null uses
                            # demo data
val_path: null              # separate validation data
test_path: null             # separate test data, scored once when training ends
extra: {}                   # more evaluation sets, each under a name of yours, scored when training ends
val_fraction: null          # share of videos held out if nothing else gives validation data; null is 0.1, and none of
                            # records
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
batch_size: 8               # global: divided among replicas, so adding devices does not change it
seed: ${oc.select:seed,0}   # decides the order and the augmentation, never the splits
columns:                    # a list's columns, by header or by number from 0, where the file does not say
  path: null                # names each example's file, with or without its suffix
  label: null               # folder takes each label from the class folder in the path
  split: null               # holds train, val and test, or the values in data.splits
  group: null               # rows with one value here stay in one split
own_names: false            # true: folders that share file names hold unrelated examples, not pictures and their masks
video_dir: null             # the folder that a list's paths start from; null looks beside the list and one level up
record_shape: [16, 270, 480]  # [frames, height, width] of records, which do not store it
classes: null               # class names in the order of their ids; null takes them from the training data
frames: 16                  # in a clip; shorter videos are looped
stride: 1                   # take every stride-th frame
sampling: window            # window is a run of frames at stride; spread takes them evenly from the whole video;
                            # segments draws each anew
fps: null                   # a window's stride counts frames at this rate, whatever the video's own; null counts the
                            # video's frames
eval_clips: 10              # evenly spaced clips scored for each video; a record is one clip
eval_crops: 1               # of each of those: the centre; 3 along the long side; the corners too; those and their
                            # mirror images
eval_frames: null           # in an evaluation clip; null is frames
size: [112, 112]            # [height, width] of the crop: random in training, central in evaluation and with augment:
                            # null
eval_size: null             # that of evaluation; null is size
short_side: null            # frames are first resized to this, with antialiasing; null is 8/7 of size
squash: false               # true resizes the whole frame to size as C3D's loader does, aliased and with no crop
pixels: rgb                 # rgb is 0 to 1; bgr255 is what C3D's weights need
mean: auto                  # subtracted: auto (of the training split), three values in the units of pixels, a
                            # crop_mean.npy, or null
std: null                   # then divides each channel
colour_per_frame: false     # true draws colour ops for each frame, so that clips flicker
border: reflect             # what geometric ops show past the edge; constant is grey
cache:                      # decoded examples on disk; batches are the same with it and without it
  dir: null                 # null: $DATAMODS_CACHE, else the platform's user cache folder
  enabled: true             # false decodes from the files at every step; compressed records need the cache
  budget: null              # most that all caches in dir may take together, such as 200GB; null: half of the free disk
augment:                    # training only; null turns all off. Geometry, colour, pixel ops, mixing; top to bottom
                            # within each
  flip: {p: 0.5}
  brightness: {p: 1.0}
  contrast: {p: 1.0}
  hue: {p: 1.0}
  side_jitter:              # Resizes the whole picture to a random short side, and crops the frame from it at random.
    _target_: datamods.augment.SideJitter
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    short_side: [256.0, 320.0]  # range, in pixels of the frame
  multi_scale_crop:         # TSN's crop: a part at a corner or the centre of the whole picture, resized to the frame.
    _target_: datamods.augment.MultiScaleCrop
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    scales: [1.0, 0.875, 0.75, 0.66]  # shares of the short side; width and height take the same one, or neighbours
  mixup:                    # Blends with another example; the label becomes a row of class weights.
    _target_: datamods.augment.Mixup
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    alpha: 0.2              # the partner's weight is drawn from Beta(alpha, alpha)
  cutmix:                   # Pastes in a rectangle of another example; the label is weighted by area.
    _target_: datamods.augment.Cutmix
    p: 0.0                  # chance of applying it to an example; 0 turns it off
    alpha: 1.0              # the rectangle's share of the area, before the frame clips it, is drawn from Beta(alpha,
                            # alpha)
