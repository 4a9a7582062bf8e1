"""Trains a model: `python train.py data=objects_room`. The same as `datamods train`."""

import sys

from datamods.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
