# python train.py data=pose data.skeleton=mpii
# MPII's 16 body joints.
names: [
  right_ankle, right_knee, right_hip, left_hip, left_knee, left_ankle, pelvis, thorax, upper_neck, head_top,
  right_wrist, right_elbow, right_shoulder, left_shoulder, left_elbow, left_wrist
]
# Joints, counted from 0, that swap in a mirror.
flip_pairs: [
  [0, 5], [1, 4], [2, 3], [10, 15], [11, 14], [12, 13]
]
# Lines to draw.
limbs: [
  [0, 1], [1, 2], [2, 6], [6, 3], [3, 4], [4, 5], [6, 7], [7, 8], [8, 9], [8, 12], [12, 11], [11, 10], [8, 13],
  [13, 14], [14, 15]
]
# Each joint's tolerance in OKS; MPII has no official ones, so OKS is not reported.
sigmas: null
