cmake_minimum_required(VERSION 3.25)
project(fa-mlir VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

option(FA_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FA_BUILD_PYTHON "Build the extension module of the Python package"
  ${PROJECT_IS_TOP_LEVEL})
option(FA_WHEEL "Build and install only what the Python wheel holds" OFF)

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR
    "fa-mlir needs MLIR 22, but found ${LLVM_PACKAGE_VERSION}; set MLIR_DIR")
endif()
list(APPEND CMAKE_MODULE_PATH
  ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR} ${PROJECT_SOURCE_DIR}/cmake)
include(TableGen)
include(AddLLVM)
include(AddMLIR)
include(GNUInstallDirs)
if(FA_WHEEL)
  # The prefix is the package's folder, and the libraries lie beside its modules.
  set(CMAKE_INSTALL_LIBDIR .)
endif()
include(AddFA)

include_directories(SYSTEM ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS}
  ${PROJECT_BINARY_DIR}/include)
add_compile_options(-Wall -Wextra -Wno-unused-parameter
  -Wno-missing-field-initializers -Wno-deprecated-declarations
  -ffunction-sections -fdata-sections)

add_subdirectory(include/fa)
add_subdirectory(lib)
add_subdirectory(tools)
include(Package)
if(FA_BUILD_TESTS)
  add_subdirectory(unittests)
  add_subdirectory(test)
  add_subdirectory(fuzz)
endif()
