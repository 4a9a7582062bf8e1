# python train.py data=pose data.skeleton=aic
# AI Challenger's 14 body joints.
names: [
  right_shoulder, right_elbow, right_wrist, left_shoulder, left_elbow, left_wrist, right_hip, right_knee,
  right_ankle, left_hip, left_knee, left_ankle, head_top, neck
]
# Joints, counted from 0, that swap in a mirror.
flip_pairs: [
  [0, 3], [1, 4], [2, 5], [6, 9], [7, 10], [8, 11]
]
# Lines to draw.
limbs: [
  [2, 1], [1, 0], [0, 13], [13, 3], [3, 4], [4, 5], [8, 7], [7, 6], [6, 9], [9, 10], [10, 11], [12, 13], [0, 6],
  [3, 9]
]
# Each joint's tolerance in OKS.
sigmas: [
  0.01388152, 0.01515228, 0.01057665, 0.01417709, 0.01497891, 0.01402144, 0.03909642, 0.03686941, 0.01981803,
  0.03843971, 0.03412318, 0.02415081, 0.01291456, 0.01236173
]
