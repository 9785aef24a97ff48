"""Declares the settings as ROS parameters, and passes checked changes on."""

import array
from collections.abc import Callable, Collection
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from ovmono3d_core.errors import EngineError, InputError
from ovmono3d_ros.reference import allowed_values
from ovmono3d_ros.settings import Config, bounds, field_of, holds_numbers, read_overrides


def declare_parameters(node: Node) -> tuple[Config, list[str]]:
    """The start-up values, and complaints about names that are no parameter."""
    overrides = {
        name: _plain(parameter)
        for name, parameter in node._parameter_overrides.items()  # Humble has no public view of them
        if not node.has_parameter(name) and not name.startswith("qos_overrides.")
    }
    config, complaints = read_overrides(overrides)
    _check_topics(node, dict(config.parameters()))
    for name, value in config.parameters():
        node.declare_parameter(name, value, _descriptor(name, value), ignore_override=True)
        if value == []:  # which rclpy takes for bytes
            node.set_parameters([Parameter(name, _list_type(name), [])])
    return config, complaints


def on_change(node: Node, names: Collection[str], apply: Callable[[dict[str, Any]], None]) -> None:
    """`apply` gets the changes. It refuses them by raising, and its message goes back to the caller."""

    def answer(parameters: list[Parameter]) -> SetParametersResult:
        changes = {parameter.name: _plain(parameter) for parameter in parameters if parameter.name in names}
        try:
            if None in changes.values():
                raise InputError('a parameter cannot be deleted; an optional one is unset with ""')
            _check_topics(node, changes)
            apply(changes)
        except (InputError, EngineError) as error:
            node.get_logger().warning(f"Refused a change of parameters: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(answer)


def _check_topics(node: Node, values: dict[str, Any]) -> None:
    for name, value in values.items():
        topics = str(value).split(",") if name.endswith("_topic") else []
        for topic in filter(None, map(str.strip, topics)):
            try:
                node.resolve_topic_name(topic)
            except RuntimeError:
                raise InputError(f"{name}: {topic!r:.60} is not a topic's name") from None


def _plain(parameter: Parameter) -> Any:
    return list(parameter.value) if isinstance(parameter.value, array.array) else parameter.value


def _list_type(name: str) -> Parameter.Type:
    return Parameter.Type.DOUBLE_ARRAY if holds_numbers(field_of(name)) else Parameter.Type.STRING_ARRAY


def _descriptor(name: str, value: Any) -> ParameterDescriptor:
    field = field_of(name)
    descriptor = ParameterDescriptor(
        type=(_list_type(name) if value == [] else Parameter(name, value=value).type_).value,
        description=field.description,
        additional_constraints=allowed_values(field),
        read_only=bool(field.frozen),
        dynamic_typing=True,  # the settings check types, and take 2 for 2.0 and "a, b" for a list
    )
    if limits := bounds(field):
        lowest, highest = limits.get("gt", limits.get("ge", 0)), limits["le"]
        if field.annotation is int:
            descriptor.integer_range = [IntegerRange(from_value=lowest, to_value=highest, step=1)]
        else:
            span = FloatingPointRange(from_value=float(lowest), to_value=float(highest))
            descriptor.floating_point_range = [span]
    return descriptor
