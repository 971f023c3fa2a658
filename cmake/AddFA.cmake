# fa_export(<target>)
#
# Installs a library or a tool, and names it FA::<target> there and here. A
# wheel leaves out the static libraries, which are of no use without MLIR.
function(fa_export name)
  get_target_property(type ${name} TYPE)
  if(NOT (FA_WHEEL AND type STREQUAL "STATIC_LIBRARY"))
    install(TARGETS ${name} EXPORT FATargets)
  endif()
  if(type STREQUAL "EXECUTABLE")
    add_executable(FA::${name} ALIAS ${name})
    return()
  endif()
  add_library(FA::${name} ALIAS ${name})
  target_include_directories(${name} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  if(type STREQUAL "STATIC_LIBRARY")
    target_compile_features(${name} INTERFACE cxx_std_20)
  endif()
endfunction()

# fa_own_headers(<target> <path under include>...)
#
# Shows these headers, or folders of them, to a target and to those that link
# it. Nothing in the project has all of `include` on its path, so a file that
# includes the header of a library that it does not link fails to compile.
function(fa_own_headers name)
  set(root ${PROJECT_BINARY_DIR}/headers/${name}/include)
  foreach(path ${ARGN})
    cmake_path(GET path PARENT_PATH folder)
    file(MAKE_DIRECTORY ${root}/${folder})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/${path} ${root}/${path}
      SYMBOLIC)
  endforeach()
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# fa_add_library(<name> <source>... [HEADERS <path under include>...]
#                [USES LLVM|MLIR] [LINK <library>...])
#
# A static library of the project. It names no LLVM or MLIR library: each final
# binary chooses the shared ones or the static archives. USES MLIR adds the
# generated headers and the precompiled header.
function(fa_add_library name)
  cmake_parse_arguments(ARG "" "USES" "HEADERS;LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  # Libraries come in the order of their layers, and so cannot form a cycle.
  foreach(library ${ARG_LINK})
    if(library MATCHES "^FA" AND NOT TARGET ${library})
      message(FATAL_ERROR "${name} may not link ${library}, which comes later")
    endif()
  endforeach()
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(ARG_HEADERS)
    fa_own_headers(${name} ${ARG_HEADERS})
  endif()
  fa_export(${name})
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
  set_target_properties(${name} PROPERTIES INSTALL_RPATH ${LLVM_LIBRARY_DIR})
  fa_export(${name})
endfunction()

# fa_add_wheel_tool(<name> <source>... MAIN <function> LINK <library>...)
#
# A tool that the wheel has too. Its sources define <function> in place of main.
# In a wheel they go into libfa_mlir.so, to share the LLVM that is hidden there.
function(fa_add_wheel_tool name)
  cmake_parse_arguments(ARG "" "MAIN" "LINK" ${ARGN})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/Main.c.in ${name}.c @ONLY)
  set(main ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
  if(NOT FA_WHEEL)
    fa_add_tool(${name} ${main} ${ARG_UNPARSED_ARGUMENTS} LINK ${ARG_LINK})
    return()
  endif()
  add_library(${name}-objects OBJECT ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(${name}-objects PRIVATE ${ARG_LINK})
  target_link_libraries(fa_mlir PRIVATE ${name}-objects)
  add_executable(${name} ${main})
  target_link_libraries(${name} PRIVATE fa_mlir)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN/..)
  fa_export(${name})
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
