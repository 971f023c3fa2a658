fa_add_unittest(FARuntimeTests
  BundleFileTest.cpp
  ExecutableTest.cpp
  ExpressionTest.cpp

  LINK FARuntime GTest::gmock)

# Our declarations of the CUDA driver are checked against NVIDIA's, which come
# with the toolkit or with the wheels that `make` installs for ptxas.
find_path(FA_CUDA_INCLUDE_DIR cuda.h
  HINTS ENV CUDA_HOME /usr/local/cuda ${PROJECT_SOURCE_DIR}/.venv/cuda
  PATH_SUFFIXES include)
if(FA_CUDA_INCLUDE_DIR)
  # Once linked, this is what `dlopen` finds under the driver's name.
  add_library(FAFakeCUDA SHARED FakeCUDA.cpp)
  target_include_directories(FAFakeCUDA SYSTEM PRIVATE ${FA_CUDA_INCLUDE_DIR})
  set_target_properties(FAFakeCUDA PROPERTIES OUTPUT_NAME cuda SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  fa_add_unittest(FACUDATests CUDADriverTest.cpp
    LINK FACAPIRuntime FAFakeCUDA GTest::gmock)
else()
  message(STATUS "No cuda.h: the CUDA driver's unit tests are left out")
endif()
