"""Spins one node in several threads, so that a slow service holds up neither images nor diagnostics."""

import traceback
from collections.abc import Callable
from threading import Event, Thread
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

# A change of prompts encodes them, and a lifecycle transition may build an engine: both can take minutes.
_SLOW_SERVICES = (("set_parameters", "set_parameters_atomically", "teach"), ("change_state",))


class _PartialExecutor(SingleThreadedExecutor):
    """Runs the callbacks of the groups that `owns` accepts. rclpy's own executors take whole nodes."""

    def __init__(self, node: Node, owns: Callable[[Any], bool]) -> None:
        super().__init__()
        self._node, self._owns = node, owns

    def get_nodes(self) -> list[Node]:
        return [self._node]

    def can_execute(self, entity: Any) -> bool:
        return self._owns(entity.callback_group) and super().can_execute(entity)


class Executors:
    """One thread for each kind of slow service, one for rclpy's other services, and one for all the rest.

    A MultiThreadedExecutor would do the same at several times the cost of each image.

    Args:
        node: Services in its default callback group are moved to groups of their own.
        on_error: Gets the traceback of a callback that failed.
    """

    def __init__(self, node: Node, on_error: Callable[[str], None]) -> None:
        groups = {names: MutuallyExclusiveCallbackGroup() for names in (*_SLOW_SERVICES, ())}
        for service in node.services:
            if service.callback_group is node.default_callback_group:
                name = service.srv_name.rpartition("/")[2]
                service.callback_group = groups[next((names for names in groups if name in names), ())]
                service.callback_group.add_entity(service)
        apart = set(groups.values())
        self._executors = [_PartialExecutor(node, lambda group: group not in apart)]
        self._executors[0].add_node(node)  # so that a new subscription wakes it
        self._executors += [_PartialExecutor(node, {group}.__contains__) for group in apart]
        self._on_error, self._stopping = on_error, Event()
        self._threads = [Thread(target=self._spin, args=[each], daemon=True) for each in self._executors]
        for thread in self._threads:
            thread.start()

    def stop(self) -> bool:
        """Whether all have stopped. One may be waiting for a build."""
        self._stopping.set()
        for executor, thread in zip(self._executors, self._threads, strict=True):
            executor.shutdown(timeout_sec=0.1)
            thread.join(0.3)
        return not any(thread.is_alive() for thread in self._threads)

    def _spin(self, executor: SingleThreadedExecutor) -> None:
        while not self._stopping.is_set():
            try:
                executor.spin_once()
            except Exception:  # a message that cannot be read, or a caller that has left
                if not self._stopping.is_set():
                    self._on_error(traceback.format_exc())
