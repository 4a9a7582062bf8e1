"""What a person sees: our few lines, one message for an error, and none of TensorFlow's start-up noise."""

import contextlib
import errno
import logging
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from datamods.errors import DatamodsError, wrapped_in

log = logging.getLogger("datamods")

_FULL_DISK = re.compile(r"(?:(?<= )(/(?!job:)[^\n;]*); )?(No space left on device|Disk quota exceeded|File too large)")
_FREE_SPACE = "Free some space. What was saved before is whole, and a run carries on from it with resume=RUN."
_LOST = ("UnavailableError", "AbortedError", "DeadlineExceededError", "CancelledError")
_ADVICE = {
    "ptxas|nvlink|libdevice": "CUDA's compiler is missing. `pip install 'tensorflow[and-cuda]'` brings it.",
    "NCCL": "NCCL_DEBUG=INFO shows why the GPUs cannot talk, and strategy=one_device does without.",
}


class _Console(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(BrokenPipeError):
            stream = sys.stderr if record.levelno >= logging.ERROR else sys.stdout
            encoding = stream.encoding or "utf-8"
            tqdm.write(record.getMessage().encode(encoding, "backslashreplace").decode(encoding), stream)
            stream.flush()


class _LogFile(logging.FileHandler):
    """On a full disk it stays quiet, where Python prints a stack trace for each line. The next save says why."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


def start_logging(level: int = logging.INFO) -> None:
    log.handlers, log.propagate = [_Console(level)], False
    log.setLevel(logging.DEBUG)


def log_to(file: Path) -> None:
    handler = _LogFile(file, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)


def override(key: str, value: object) -> str:
    """Returns `key=value` in a form that both the shell and Hydra read back as that string."""
    text = str(value)
    if not re.fullmatch(r"[A-Za-z/.][\w/.-]*", text, re.ASCII):
        text = '"' + text.replace('"', '\\"') + '"'
    return shlex.quote(f"{key}={text}")


def tensorboard_command(folder: Path) -> str:
    return f"tensorboard --logdir {shlex.quote(str(folder))}"


def print_table(rows: list[dict[str, Any]], columns: list[str]) -> None:
    cells = [[f"{v:.4g}" if isinstance(v := row.get(name, ""), float) else str(v) for name in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(columns, *cells)]
    for line in (columns, *cells):
        log.info("%s", "  ".join(cell.ljust(width) for cell, width in zip(line, widths)).rstrip())


def _with_advice(error: BaseException) -> str | None:
    """TensorFlow's own words always stay, less its stack. Only where there are several can a worker be to blame."""
    kind, words = type(error).__name__, getattr(error, "message", str(error)).strip()
    words = "\n".join(line for line in words.splitlines() if line.strip() and not line.lstrip().startswith('File "'))
    advice = [text for pattern, text in _ADVICE.items() if re.search(pattern, words, re.IGNORECASE)]
    lost = kind in _LOST or "Collective ops is aborted" in words
    if lost and not advice and "cluster" in os.environ.get("TF_CONFIG", ""):
        advice = ["Another worker may have stopped. Start all workers again with resume=<run folder>."]
    return "\n".join([f"TensorFlow stopped with {kind}: {words}", *advice]) if lost or advice else None


def explain(error: BaseException) -> str | None:
    """Returns the message for an error that is the user's to mend, even if TensorFlow has wrapped it."""
    if isinstance(error, DatamodsError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        fix = _FREE_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the path and its permissions."
        return f"{error.filename or 'Writing failed'}: {error.strerror}. {fix}"
    if type(error).__module__.startswith("tensorflow"):
        if ours := wrapped_in(error):
            return ours
        if full := _FULL_DISK.search(str(error)):
            return f"{full[1] or 'Writing failed'}: {full[2]}. {_FREE_SPACE}"
        return _with_advice(error)
    return None


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Turns such errors into one message and exit code 1. Any other is a bug, and keeps its stack trace."""
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        raise SystemExit(141) from None
    except Exception as error:
        log.debug("The command failed.", exc_info=True)
        if (message := explain(error)) is None:
            raise
        log.error("Error: %s", message)
        raise SystemExit(1) from None
