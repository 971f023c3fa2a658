# What find_package(FA) reads, and the headers that its targets name.

include(CMakePackageConfigHelpers)

if(FA_WHEEL)
  set(package cmake)
  set(config cmake/FAWheelConfig.cmake.in)
  install(DIRECTORY include/fa-c TYPE INCLUDE)
else()
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/FA)
  set(config cmake/FAConfig.cmake.in)
  install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE
    FILES_MATCHING PATTERN *.h PATTERN *.h.inc
    PATTERN CMakeFiles EXCLUDE PATTERN reference EXCLUDE)
endif()

install(EXPORT FATargets NAMESPACE FA:: DESTINATION ${package})
configure_package_config_file(${config} FAConfig.cmake
  INSTALL_DESTINATION ${package})
# A program written against a release keeps working in every later one.
write_basic_package_version_file(FAConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/FAConfig.cmake
  ${PROJECT_BINARY_DIR}/FAConfigVersion.cmake DESTINATION ${package})
