import pytest

from ovmono3d_core.io.messages.types import make_stored, typestore


@pytest.fixture
def header():
    stamp = make_stored("builtin_interfaces/msg/Time", sec=12, nanosec=34)
    return make_stored("std_msgs/msg/Header", stamp=stamp, frame_id="camera_optical")


@pytest.fixture
def over_the_wire():
    def serialize_and_read(message):
        store, kind = typestore(), message.__msgtype__
        return store.deserialize_cdr(store.serialize_cdr(message, kind), kind)

    return serialize_and_read
