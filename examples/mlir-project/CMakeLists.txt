cmake_minimum_required(VERSION 3.25)
project(mlir-project C CXX)

add_executable(host host.cpp)
# Our libraries name no MLIR library, so that the host chooses shared or static.
target_link_libraries(host PRIVATE FA::FACompiler MLIR LLVM)

set(FA_SOURCE "" CACHE PATH "A checkout to build, instead of an installed tree")
if(FA_SOURCE)
  # fa-mlir takes the MLIR that its host has found.
  find_package(MLIR REQUIRED CONFIG)
  target_include_directories(host SYSTEM PRIVATE
    ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  add_subdirectory(${FA_SOURCE} fa-mlir EXCLUDE_FROM_ALL)
else()
  find_package(FA REQUIRED COMPONENTS compiler)
endif()
