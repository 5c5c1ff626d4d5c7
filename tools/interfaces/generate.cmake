# Generates one package's messages and services against the ROS wheels. The types have the same hashes as upstream's.
foreach(package ament_cmake rosidl_default_generators geometry_msgs service_msgs std_msgs)
  find_package(${package} REQUIRED)
endforeach()

# The wheels export an include path that does not exist.
get_directory_property(targets IMPORTED_TARGETS)
list(FILTER targets INCLUDE REGEX "__rosidl_generator_py$")
set_target_properties(${targets} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "")

file(GLOB declarations RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/msg/*.msg ${PROJECT_SOURCE_DIR}/srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${declarations} DEPENDENCIES geometry_msgs std_msgs)
ament_package()
