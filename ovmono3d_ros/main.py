"""The `detector_node` executable."""

import logging
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any, NoReturn

_CLEAN_UP_SECONDS = 1.2
_SWITCH_SECONDS = 0.0005


class _ToRosLog(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self.logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self.logger.warning(record.getMessage())
        else:
            self.logger.info(record.getMessage())


def _interrupt_once(*_: Any) -> None:
    # A terminal and `ros2 launch` each send one, and the second must not break into the clean-up.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _exit_soon_after_a_signal() -> None:
    """Ends the process shortly after SIGINT or SIGTERM, even if the handler has not.

    Python runs a handler only once a network's pass is over, and ignores its exception inside a finalizer. A
    build's child process ends with this one.
    """
    signalled, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)

    def wait() -> None:
        while os.read(signalled, 1)[0] not in (signal.SIGINT, signal.SIGTERM):
            pass
        time.sleep(_CLEAN_UP_SECONDS)
        os._exit(0)

    Thread(target=wait, daemon=True).start()


def main() -> NoReturn:
    _exit_soon_after_a_signal()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt_once)
    try:
        status = _run()
    except KeyboardInterrupt:
        status = 0
    except ModuleNotFoundError as error:
        print(
            f"ovmono3d: {sys.executable} has no module {error.name!r}. Source ROS and your workspace, then "
            "activate the virtual environment that has this package's Python dependencies "
            "(`pip install PATH/TO/ovmono3d` puts them there).",
            file=sys.stderr,
        )
        status = 1
    # Tearing the interpreter down while the networks' own threads are alive aborts the process at times.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _run() -> int:
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    from ovmono3d_core.errors import InputError
    from ovmono3d_ros.arguments import with_even_lists
    from ovmono3d_ros.executors import Executors
    from ovmono3d_ros.node import DetectorNode

    with TemporaryDirectory() as folder:
        try:
            words = with_even_lists(sys.argv, Path(folder))
            rclpy.init(args=words, signal_handler_options=SignalHandlerOptions.NO)
        except RuntimeError as error:
            print(f"ovmono3d: ROS cannot read the arguments or a parameter file: {error}", file=sys.stderr)
            return 1
    core_log = logging.getLogger("ovmono3d_core")
    core_log.setLevel(logging.INFO)
    core_log.addHandler(to_ros := _ToRosLog(rclpy.logging.get_logger("ovmono3d")))
    try:
        node = DetectorNode()
    except InputError as error:
        to_ros.logger.fatal(f"Bad parameter: {error}")
        rclpy.shutdown()
        return 1
    to_ros.logger = node.get_logger()

    # After each NumPy or OpenCV call, a camera's thread may wait this long for the GIL. The default is 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
    executors = Executors(node, lambda trace: node.health.error("callback", f"A callback failed: {trace}"))
    with suppress(KeyboardInterrupt):
        node.work()
    is_idle = executors.stop()
    node.close()
    if is_idle:
        node.destroy_node()
    rclpy.shutdown()
    return 0
