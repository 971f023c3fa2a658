fa_add_library(FATargetVulkan
  Arithmetic.cpp
  Backend.cpp
  Instructions.cpp
  Loops.cpp
  Module.cpp
  OpenMatrices.cpp
  PlainProducts.cpp
  Vulkan.cpp
  USES MLIR LINK FATargetCommon)
