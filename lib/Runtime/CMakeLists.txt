# Only the headers are needed: the loader is opened at run time.
find_path(FA_VULKAN_INCLUDE_DIR vulkan/vulkan_core.h REQUIRED
  HINTS ENV VULKAN_SDK PATH_SUFFIXES include)
find_path(FA_SPIRV_INCLUDE_DIR spirv/unified1/spirv.hpp11 REQUIRED
  HINTS ENV VULKAN_SDK PATH_SUFFIXES include)

fa_add_library(FARuntime
  Bindings.cpp
  BundleFile.cpp
  CUDAContexts.cpp
  CUDADriver.cpp
  CUDALibrary.cpp
  Executable.cpp
  Expression.cpp
  GPUDriver.cpp
  HIPDriver.cpp
  HIPLibrary.cpp
  JSON.cpp
  Launcher.cpp
  Manifest.cpp
  Overlap.cpp
  ParameterBlock.cpp
  Vulkan/Batch.cpp
  Vulkan/Buffer.cpp
  Vulkan/Device.cpp
  Vulkan/Instance.cpp
  Vulkan/LoopWatch.cpp
  Vulkan/MatrixProbe.cpp
  Vulkan/PhysicalDevice.cpp
  Vulkan/Pipeline.cpp
  Vulkan/Shader.cpp
  Vulkan/Staging.cpp
  Vulkan/VulkanDriver.cpp
  HEADERS fa/Runtime fa-c/Runtime.h LINK ${CMAKE_DL_LIBS})
target_compile_options(FARuntime PRIVATE -fno-exceptions)
# These are most of a launch's time on the host.
set_source_files_properties(Bindings.cpp Executable.cpp Expression.cpp
  Launcher.cpp Overlap.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_include_directories(FARuntime SYSTEM PRIVATE
  ${FA_VULKAN_INCLUDE_DIR} ${FA_SPIRV_INCLUDE_DIR})
