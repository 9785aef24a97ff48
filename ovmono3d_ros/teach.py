"""The ~/teach service: a box in the camera's current image becomes an example of a prompt."""

from pathlib import Path

import numpy as np
from ovmono3d.srv import Teach
from rclpy.node import Node

from ovmono3d_core.detector import Detector
from ovmono3d_core.errors import InputError
from ovmono3d_core.teaching.examples import check_replaceable
from ovmono3d_ros.health import explain


class TeachService:
    """One camera's ~/teach service. What it teaches applies to all cameras.

    Attributes:
        detector: The node's, while it is active.
        image: The last one that got boxes, until the camera falls silent.
    """

    def __init__(self, node: Node, name: str) -> None:
        self.detector: Detector | None = None
        self.image: np.ndarray | None = None
        self._logger = node.get_logger()
        node.create_service(Teach, name, self._serve)

    def _serve(self, request: Teach.Request, _: Teach.Response) -> Teach.Response:
        done: list[str] = []
        try:
            if (detector := self.detector) is None:
                raise InputError("the node is unconfigured or inactive")
            if not (request.prompt or request.save_to):
                raise InputError("give a prompt and a box, or save_to")
            if request.save_to:
                check_replaceable(path := Path(request.save_to).expanduser().absolute())
            if request.prompt:
                done.append(self._teach(detector, request))
            if request.save_to:
                detector.save_taught(path)
                done.append(f"saved to {path}")
        except Exception as error:  # the caller would wait for ever
            return Teach.Response(success=False, message=", but ".join([*done, explain(error)]))
        self._logger.info(f"Teaching: {'; '.join(done)}")
        return Teach.Response(success=True, message="; ".join(done))

    def _teach(self, detector: Detector, request: Teach.Request) -> str:
        if request.forget:
            detector.forget(request.prompt)
            return f"{request.prompt!r} has forgotten its boxes"
        if (image := self.image) is None:
            raise InputError("the camera has no current image")
        count = detector.teach(request.prompt, image, request.box, request.look_alike)
        kind = "a look-alike" if request.look_alike else f"example {count}"
        return f"{request.prompt!r} has learned {kind}"
