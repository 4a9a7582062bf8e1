# python train.py data=objects_room
defaults: [segmenter]
