"""The `datamods` command. Each subcommand's module is imported only when it runs, so that help comes at once."""

import argparse
import atexit
import gc
import importlib
import sys

from datamods.commands import console, startup
from datamods.errors import suggest

_COMMANDS = {
    "train": "train a model; -m sweeps, and resume=FOLDER carries on",
    "eval": "score a run folder on any split, or on other data",
    "predict": "run a trained model on unlabelled files",
    "preview": "draw examples as stored and under several draws of the augmentation",
    "check": "read everything, and say whether the data is fit to train on",
    "stats": "give the mean and deviation of the training split",
    "convert": "write ordinary files in the original loader's record format",
    "export": "write a run's embeddings of a data set, or its model for serving",
    "bench": "measure examples a second, cold and warm, and find the slowest stage",
    "doctor": "check that this machine can train, and print what a bug report needs",
    "cache": "list or remove caches",
}
_NEED_TENSORFLOW = ("eval", "predict", "export", "bench", "doctor")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"datamods {command}", description=_COMMANDS[command].capitalize() + ".")
    add = parser.add_argument
    parser.set_defaults(command=command)
    if command in ("eval", "predict", "export"):
        add("run", help="a run folder")
        add("--checkpoint", choices=("last", "best"), help="which weights (default: those of the run's final scores)")
    if command == "predict":
        add("path", help="a file, a folder or a glob; or labelled data, whose labels are then not used")
        add("--out", metavar="FOLDER", help="a new folder (default: under outputs/)")
        add("--boxes", metavar="FILE", help="pose: boxes in COCO's format (default: each whole picture)")
        add("--draw", action="store_true", help="pose: also draw the skeletons on the photos")
    if command == "export":
        add("--format", choices=("embeddings", "saved_model"), default="embeddings", help="(default: embeddings)")
    if command in ("predict", "export"):
        add("--support", metavar="PATH", help="a few labelled examples; give inputs the nearest of their classes")
        add("--embeddings", action="store_true", help="give embeddings, where the model would give something else")
    if command == "cache":
        add("--remove", nargs="+", default=[], metavar="NAME", help="remove these caches")
        add("--stale", action="store_true", help="remove those whose files have changed or that were never finished")
        add("--all", action="store_true", help="remove every cache, download and demo data set")
    example = (
        "data.skip_bad=true precision=float32" if command == "predict" else "data=pose data.path=people/train.json"
    )
    add("overrides", nargs="*", metavar="KEY=VALUE", help=f"as for train: {example}")
    add("--config-dir", "-cd", metavar="FOLDER", help="a folder of more configs")
    if command == "eval":
        add("--split", help="val (the default), test, train, or all; for other data, the default is all of it")
        add("--out", metavar="FOLDER", help="a new folder for result.json (default: one in the run folder)")
    if command == "preview":
        add("--out", metavar="FOLDER", help="a new folder, or a new .png (default: under outputs/)")
        add("--examples", type=_positive, default=6, help="rows (default: 6)")
        add("--draws", type=_positive, default=3, help="augmented columns (default: 3)")
    if command == "stats":
        add("--out", metavar="FILE.npy", help="clips: where to write the mean clip (default: under outputs/)")
    if command in ("convert", "export"):
        add("--out", metavar="FOLDER", required=True, help="a new folder")
    if command == "convert":
        add("--shards", type=_positive, default=1, help="files to a split, for scenes, clips and pose (default: 1)")
    if command == "bench":
        add("--seconds", type=float, default=3.0, help="for each stage (default: 3)")
    return parser


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        lines = "".join(f"  {name:9}{purpose}\n" for name, purpose in _COMMANDS.items())
        print(f"usage: datamods COMMAND [KEY=VALUE ...]\n\n{lines}\nFor more: datamods COMMAND --help")
        return
    gc.set_threshold(50_000)  # Importing makes little garbage, and looking for it took a fifth of a short command.
    atexit.register(gc.freeze)
    console.start_logging()
    if command not in _COMMANDS:
        sys.exit(f"Error: '{command}' is not a command. {suggest(command, _COMMANDS)}")
    flags = None if command == "train" else _parser(command).parse_intermixed_args(rest)
    with console.reported():
        from datamods.commands.config import allow_local_imports, compose
        from datamods.commands.names import check_names

        allow_local_imports()
        if flags is None:
            importlib.import_module("datamods.commands.train").train(rest)
            return
        if "run" not in flags and command != "doctor":  # A mistyped key is reported before TensorFlow loads.
            flags.config = compose(flags.overrides, flags.config_dir)
        if command in _NEED_TENSORFLOW:
            startup.import_tensorflow()
        if command != "cache" and "config" in flags:  # The names of a model's settings cannot be known without Keras.
            check_names(flags.config if command in _NEED_TENSORFLOW else {"data": flags.config["data"]})
        importlib.import_module(f"datamods.commands.{command}").run(flags)
