fa_add_library(FACompiler
  Backend.cpp
  Compiler.cpp
  Dialects.cpp
  PackBundle.cpp
  Pipelines.cpp
  USES MLIR LINK FAConversion FARuntime FATarget FATransforms)
