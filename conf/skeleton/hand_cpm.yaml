# python train.py data=pose data.skeleton=hand_cpm
# The 21 hand joints of Convolutional Pose Machines' records: each finger from tip to base, then the wrist.
names: [
  thumb4, thumb3, thumb2, thumb1, forefinger4, forefinger3, forefinger2, forefinger1, middle_finger4,
  middle_finger3, middle_finger2, middle_finger1, ring_finger4, ring_finger3, ring_finger2, ring_finger1,
  pinky_finger4, pinky_finger3, pinky_finger2, pinky_finger1, wrist
]
# Joints, counted from 0, that swap in a mirror.
flip_pairs: []
# Lines to draw.
limbs: [
  [20, 3], [3, 2], [2, 1], [1, 0], [20, 7], [7, 6], [6, 5], [5, 4], [20, 11], [11, 10], [10, 9], [9, 8], [20, 15],
  [15, 14], [14, 13], [13, 12], [20, 19], [19, 18], [18, 17], [17, 16]
]
# Each joint's tolerance in OKS.
sigmas: [
  0.047, 0.037, 0.035, 0.022, 0.035, 0.024, 0.025, 0.026, 0.026, 0.022, 0.024, 0.018, 0.032, 0.021, 0.021, 0.017,
  0.031, 0.022, 0.019, 0.02, 0.029
]
