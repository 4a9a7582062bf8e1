"""Starts the tests' trainers as forks of a process that has imported TensorFlow, which saves five seconds each.

Each is still a process of its own that imports datamods afresh, with its caller's arguments, folder, environment and
streams. The caller passes on signals, and takes the fork with it if it is killed. WARM_START="" starts one cold.
"""

import contextlib
import fcntl
import importlib
import json
import os
import runpy
import signal
import socket
import sys

_LIBRARIES = "tensorflow keras hydra numba cv2 av pydantic.main PIL.Image tensorboard.plugins.hparams.api"


def hand_over(address):
    """Has a fork do this process's work, and ends as that does."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(address)
        request = {"arguments": sys.orig_argv[1:], "folder": os.getcwd(), "environment": dict(os.environ)}
        socket.send_fds(line, [json.dumps(request).encode()], [0, 1, 2])
        fork = int(line.recv(64))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, lambda number, _: os.kill(fork, number))
        code = int(line.recv(64))
    os._exit(code if code >= 0 else 128 - code)


def _work(line):
    message, streams, *_ = socket.recv_fds(line, 2**20, 3)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if fork := os.fork():
        with contextlib.suppress(OSError):
            line.send(b"%d" % fork)
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
        os._exit(0)
    fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(line, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(line, fcntl.F_SETFL, os.O_ASYNC)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    request = json.loads(message)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    options = {"disable_meta_optimizer": bool(os.environ.get("UNOPTIMISED"))}
    sys.modules["tensorflow"].config.optimizer.set_experimental_options(options)
    sys.path[:0] = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    sys.argv = request["arguments"]
    if sys.argv[0] == "-c":
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    else:
        sys.path.insert(0, os.path.dirname(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    server = socket.socket(fileno=int(sys.argv[1]))
    for library in _LIBRARIES.split():
        importlib.import_module(library)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (line := server.accept()[0]) and os.fork():
        line.close()
    _work(line)
