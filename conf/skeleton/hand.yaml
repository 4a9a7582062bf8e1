# python train.py data=pose data.skeleton=hand
# The usual 21 hand joints: the wrist, then each finger from base to tip. A mirror gives the other hand.
names: [
  wrist, thumb1, thumb2, thumb3, thumb4, forefinger1, forefinger2, forefinger3, forefinger4, middle_finger1,
  middle_finger2, middle_finger3, middle_finger4, ring_finger1, ring_finger2, ring_finger3, ring_finger4,
  pinky_finger1, pinky_finger2, pinky_finger3, pinky_finger4
]
# Joints, counted from 0, that swap in a mirror.
flip_pairs: []
# Lines to draw.
limbs: [
  [0, 1], [1, 2], [2, 3], [3, 4], [0, 5], [5, 6], [6, 7], [7, 8], [0, 9], [9, 10], [10, 11], [11, 12], [0, 13],
  [13, 14], [14, 15], [15, 16], [0, 17], [17, 18], [18, 19], [19, 20]
]
# Each joint's tolerance in OKS.
sigmas: [
  0.029, 0.022, 0.035, 0.037, 0.047, 0.026, 0.025, 0.024, 0.035, 0.018, 0.024, 0.022, 0.026, 0.017, 0.021, 0.021,
  0.032, 0.02, 0.019, 0.022, 0.031
]
