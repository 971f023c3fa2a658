fa_add_library(FACompiler
  Backend.cpp
  CheckDropped.cpp
  CheckTarget.cpp
  Compiler.cpp
  Dialects.cpp
  EmbedBundle.cpp
  HostKernels.cpp
  HostLowering.cpp
  HostObject.cpp
  KeepPlan.cpp
  PackBundle.cpp
  Parse.cpp
  Pipelines.cpp
  RuntimeCalls.cpp
  USES MLIR LINK FAConversion FAEstimate FARuntime FATarget FATransforms)
