"""The `datamods` command. Each subcommand's module is imported only when it runs, so that help comes at once."""

import argparse
import atexit
import gc
import importlib
import sys

from datamods.commands import console
from datamods.errors import suggest

_COMMANDS = {
    "train": "train a model; -m sweeps, and resume=FOLDER carries on",
    "eval": "score a run folder on any split, or on other data",
    "preview": "draw examples as stored and under several draws of the augmentation",
    "check": "read everything, and say whether the data is fit to train on",
    "stats": "give the mean and deviation of the training split",
    "convert": "write ordinary files in the original loader's record format",
    "export": "write a data set as embedding records, through a trained few-shot model",
    "bench": "measure examples a second, cold and warm, and find the slowest stage",
    "cache": "list or remove caches",
}
_NEED_TENSORFLOW = ("eval", "export", "preview", "bench")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"datamods {command}", description=_COMMANDS[command].capitalize() + ".")
    add = parser.add_argument
    if command in ("eval", "export"):
        add("run", help="a run folder")
        add("--checkpoint", choices=("last", "best"), help="which weights (default: those of the run's final scores)")
    if command == "cache":
        add("--remove", nargs="+", default=[], metavar="NAME", help="remove these caches")
        add("--stale", action="store_true", help="remove those whose files have changed or that were never finished")
        add("--all", action="store_true", help="remove every cache, download and demo data set")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="as for train: data=pose data.path=people/train.json")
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
        if "run" not in flags:  # A mistyped key is reported before TensorFlow loads.
            flags.config = compose(flags.overrides, flags.config_dir)
        if command in _NEED_TENSORFLOW:
            console.import_tensorflow()
        if command != "cache" and "config" in flags:  # The names of a model's settings cannot be known without Keras.
            check_names(flags.config if command in _NEED_TENSORFLOW else {"data": flags.config["data"]})
        importlib.import_module(f"datamods.commands.{command}").run(flags)
