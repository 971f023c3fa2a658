fa_add_library(FADialects
  FA/IR/FAAppendOps.cpp
  FA/IR/FABackwardOps.cpp
  FA/IR/FABytecode.cpp
  FA/IR/FADescriptionOps.cpp
  FA/IR/FADialect.cpp
  FA/IR/FAEffects.cpp
  FA/IR/FAKernelOp.cpp
  FA/IR/FAMasks.cpp
  FA/IR/FAOps.cpp
  Tile/IR/TileDialect.cpp
  Tile/IR/TileOpaqueOps.cpp
  Tile/IR/TileOps.cpp
  Tile/IR/TileTensorMemoryOps.cpp
  HEADERS fa/Dialect/FA/IR fa/Dialect/Tile/IR fa/Passes.h
  USES MLIR LINK FALayout FASupport)
