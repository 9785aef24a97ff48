cmake_minimum_required(VERSION 3.16)
project(ovmono3d)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
set(message_dependencies builtin_interfaces geometry_msgs std_msgs vision_msgs)
foreach(dependency ${message_dependencies})
  find_package(${dependency} REQUIRED)
endforeach()

# The track messages live in the core, which writes them to bags without ROS.
set(core_definitions ${CMAKE_CURRENT_SOURCE_DIR}/ovmono3d_core/io/messages/definitions/ovmono3d)
rosidl_generate_interfaces(${PROJECT_NAME}
  ${core_definitions}:msg/Track.msg
  ${core_definitions}:msg/TrackArray.msg
  msg/Crossing.msg
  msg/Stats.msg
  srv/Detect.srv
  srv/Nearest.srv
  srv/Teach.srv
  DEPENDENCIES ${message_dependencies}
)

# CMake refuses to export NumPy's include folder from a virtual environment inside this checkout.
if(TARGET ${PROJECT_NAME}__rosidl_generator_py)
  set_property(TARGET ${PROJECT_NAME}__rosidl_generator_py PROPERTY INTERFACE_INCLUDE_DIRECTORIES "")
endif()

ament_python_install_package(ovmono3d_core)
ament_python_install_package(ovmono3d_ros)
install(PROGRAMS scripts/detector_node DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
