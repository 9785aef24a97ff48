cmake_minimum_required(VERSION 3.16)
project(vision_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(std_msgs REQUIRED)

get_filename_component(definitions ../../ovmono3d_core/io/messages/definitions/vision_msgs ABSOLUTE)
file(GLOB messages RELATIVE ${definitions} ${definitions}/msg/*.msg)
list(TRANSFORM messages PREPEND ${definitions}:)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages} DEPENDENCIES geometry_msgs std_msgs)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
