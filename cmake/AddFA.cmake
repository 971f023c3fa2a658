# fa_add_library(<name> <source>... [USES LLVM|MLIR] [LINK <library>...])
#
# A static library of the project. It names no LLVM or MLIR library: each final
# binary chooses the shared ones or the static archives. USES MLIR adds the
# generated headers and the precompiled header.
function(fa_add_library name)
  cmake_parse_arguments(ARG "" "USES" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(ARG_USES STREQUAL "MLIR")
    add_dependencies(${name} fa-headers)
    target_precompile_headers(${name} REUSE_FROM FAPrecompiled)
  endif()
endfunction()

# fa_add_tool(<name> <source>... LINK <library>...)
function(fa_add_tool name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} MLIR LLVM)
  install(TARGETS ${name})
endfunction()

# fa_add_unittest(<name> <source>... LINK <library>...)
function(fa_add_unittest name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gtest_main)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/unittests/bin)
  add_dependencies(fa-unittests ${name})
endfunction()
