import numpy as np
import pytest

from ovmono3d_core import Detections
from ovmono3d_core.io.messages.geometry import xyz
from ovmono3d_core.io.messages.mapping import FramedMap, MapSettings
from ovmono3d_core.object_map import MapObjects
from ovmono3d_ros.harness import Client
from ovmono3d_ros.moveit import ADD, MOVE, REMOVE, CollisionScene, SceneChanges


def mugs(**by_id):
    """Each is given as x and height."""
    centers, sizes = ([(x, 0, 0) for x, _ in by_id.values()], [(0.1, 0.1, h) for _, h in by_id.values()])
    count = len(by_id)
    rest = np.ones(count), np.zeros((count, 4)), centers, sizes, np.tile(np.eye(3), (count, 1, 1))
    found = Detections.without_covariance(["tea/coffee mug"] * count, *rest)
    return MapObjects(found, [int(name[1:]) for name in by_id], np.zeros(count))


def test_objects_are_added_moved_and_removed_under_stable_names():
    changes, one, two = SceneChanges(), "ovmono3d_tea_coffee_mug_1", "ovmono3d_tea_coffee_mug_2"
    assert list(changes(mugs(n1=(1, 0.1), n2=(2, 0.1)), False)) == [(ADD, one, 0), (ADD, two, 1)]
    assert list(changes(mugs(n1=(1.004, 0.1), n2=(2, 0.1)), False)) == []
    assert list(changes(mugs(n1=(1.008, 0.1), n2=(2, 0.2)), False)) == [(MOVE, one, 0), (ADD, two, 1)]
    assert list(changes(mugs(n2=(2, 0.2)), False)) == [(REMOVE, one, -1)]
    assert list(changes(mugs(n2=(2, 0.2)), True)) == [(ADD, two, 0)]


def test_moveits_own_messages_reach_a_late_subscriber(ros, monkeypatch):
    kind = pytest.importorskip("moveit_msgs.msg", reason="moveit_msgs comes with MoveIt").CollisionObject
    assert (kind.ADD, kind.MOVE, kind.REMOVE) == (ADD, MOVE, REMOVE)
    objects_map = FramedMap(MapSettings(map_frame="table"))

    def next_message(objects):
        monkeypatch.setattr(type(objects_map.remembered), "objects", objects)
        objects_map.remembered.revision += 1
        messages.clear()
        client.until(lambda: scene.publish(objects_map) or messages)
        return messages[-1]

    with Client("/arm") as client:
        scene = CollisionScene(client.node, "collision_object")
        scene.publish(objects_map)
        messages = client.record(kind, "collision_object")
        added = next_message(mugs(n7=(1, 0.2)))
        (box,), (place,) = added.primitives, added.primitive_poses
        assert (added.operation, added.header.frame_id, box.type) == (kind.ADD, "table", box.BOX)
        assert (box.dimensions[box.BOX_Z], xyz(added.pose.position)) == (0.2, (1, 0, 0))
        assert (xyz(place.position), place.orientation.w) == ((0, 0, 0), 1)
        moved = next_message(mugs(n7=(3, 0.2)))
        assert (moved.operation, moved.id, moved.pose.position.x) == (kind.MOVE, added.id, 3)
        assert not (moved.primitives or moved.primitive_poses)
        removed = next_message(mugs())
        assert (removed.operation, removed.id) == (kind.REMOVE, added.id)
