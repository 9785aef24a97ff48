import re
from pathlib import Path

import pytest
import yaml
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import DescribeParameters, GetParameters

from ovmono3d_ros import reference
from ovmono3d_ros.arguments import with_even_lists
from ovmono3d_ros.settings import FIELDS, SECTIONS, Config, read_overrides

ROOT = Path(__file__).parents[2]


def test_the_reference_page_is_current():
    assert (ROOT / "docs/parameters.md").read_text() == reference.page(), "run `make docs`"


def test_no_two_sections_share_a_name():
    assert len(FIELDS) == sum(len(kind.model_fields) for kind in SECTIONS.values())


def test_dumped_values_load_as_the_same_settings():
    example = yaml.safe_load((ROOT / "config/example.yaml").read_text())["/**/ovmono3d"]["ros__parameters"]
    config, complaints = read_overrides(example | {"sizes": ["a=b, c=1,2,3.5"]})
    assert (complaints, config.detector.sizes) == ([], {"a=b, c": (1, 2, 3.5)})
    assert Config.defaults().changed(dict(config.parameters())) == config


@pytest.mark.parametrize("name", ["ovmono3d.rviz", "roadside.rviz", "nav2_costmap.yaml"])
def test_shipped_configurations_read_topics_that_the_node_publishes(rig, name):
    text = yaml.safe_dump(yaml.safe_load((ROOT / "config" / name).read_text()))
    topics = re.findall(r"ovmono3d/\w+", text)
    assert topics
    rig.client.until(lambda: all(rig.client.node.count_publishers(topic) for topic in topics))


def test_every_parameter_is_described_with_its_range(rig):
    for descriptor in rig.client.call(
        DescribeParameters, "describe_parameters", names=list(FIELDS)
    ).descriptors:
        assert descriptor.description and descriptor.additional_constraints
        assert descriptor.read_only == bool(FIELDS[descriptor.name].frozen)
        if descriptor.type in (ParameterType.PARAMETER_INTEGER, ParameterType.PARAMETER_DOUBLE):
            assert descriptor.integer_range or descriptor.floating_point_range


def test_a_bad_value_is_refused_with_the_reason_and_the_old_prompts_stay(rig):
    for change, reason in [
        ({"prompts": ["cardboard box", " "]}, "prompts.1"),
        ({"prompts": ["x" * 201]}, "at most 200 characters"),
        ({"prompts": [f"thing {number}" for number in range(5001)]}, "at most 5000"),
        ({"prompts": 3}, "prompts"),
        ({"prompts": None}, "cannot be deleted"),
        ({"prompts": ["cardboard box"], "score_threshold": 2.0}, "out of range"),
        ({"prompts": ["cardboard box"], "min_range": 5, "max_range": 2}, "must be under max_range"),
        ({"prompts": ["cardboard box"], "calibration_file": "/no/such.yaml"}, "No such file"),
        ({"sizes": ["cardboard box"]}, "expected NAME=VALUE"),
        ({"backend": "openvino"}, "read-only"),
    ]:
        result = rig.client.set(**change)
        assert not result.successful and reason in result.reason
        (value,) = rig.client.call(GetParameters, "get_parameters", names=["prompts"]).values
        assert value.string_array_value == ["motorcycle"], reason
    assert rig.labels() == {"motorcycle"}


def test_roadside_mode_without_a_pitch_and_other_values_that_cannot_work(rig):
    for change, reason in [
        ({"mode": "roadside", "camera_height": 7.0}, "set camera_pitch_deg"),
        ({"region": [1, 2, 3, 4]}, "three or more corners"),
        ({"site_pose": [0.0] * 7, "site_frame": "site"}, "unit quaternion"),
        ({"boxes_topic": "two words"}, "not a topic's name"),
    ]:
        assert reason in rig.client.set(**change).reason


@pytest.mark.parametrize("region", [[0, 0, 9, 0, 9, 9], "0,0, 9,0, 9,9", "[0, 0, 9.0, 0, 9, 9]"])
def test_a_list_of_numbers_comes_in_any_form(region):
    config = Config.defaults().changed({"region": region, "prompts": "[no, 7]"})
    assert (config.detector.region, config.detector.prompts) == ((0, 0, 9, 0, 9, 9), ("no", "7"))


def test_a_list_on_the_command_line_may_mix_integers_and_floats(tmp_path):
    untouched = ["-p", "a:=[1, 2]", "-p", "b:=['1.5', 2]", "-p", "c:=[cup, 2]", "--params-file", "/no/such"]
    words = with_even_lists(["-p", "region:=[-1, 2.5]", *untouched], tmp_path)
    assert (words[1].strip(), words[2:]) == ("region:=[-1.0, 2.5]", untouched)


def test_a_file_may_mix_integers_and_floats_and_a_preset_shows_in_the_parameters(start):
    given = {"region": [0, 0, 9.5, 0, 9, 9], "sizes": {"pallet": [1.2, 1, 1]}, "prompts": ["no", "Stühle"]}
    rig = start(autostart=False, preset="paper", lifter="geo", **given)
    names = [*given, "detector", "site_pose"]
    region, sizes, prompts, detector, pose = rig.client.call(
        GetParameters, "get_parameters", names=names
    ).values
    assert (list(region.double_array_value), prompts.string_array_value) == (
        given["region"],
        given["prompts"],
    )
    assert sizes.string_array_value == ["pallet=1.2,1.0,1.0"]
    assert "grounding-dino" in detector.string_value
    assert pose.type == ParameterType.PARAMETER_DOUBLE_ARRAY


def test_a_bad_value_at_start_ends_the_node_with_the_reason(start):
    node = start(camera_height=-1.0).node
    assert node.process.wait(60) == 1
    assert "Bad parameter: camera_height: Input should be greater than 0" in node.log
