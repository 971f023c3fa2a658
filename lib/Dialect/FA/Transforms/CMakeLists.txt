fa_add_library(FATransforms
  BindParameters.cpp
  Buffers.cpp
  Differentiate.cpp
  Dropout.cpp
  Entry.cpp
  Interfaces.cpp
  Regions.cpp
  Variables.cpp
  HEADERS fa/Dialect/FA/Transforms
  USES MLIR LINK FAAnalysis)
