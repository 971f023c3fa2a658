fa_add_library(FAConversion
  FAToLinalg/FAToLinalg.cpp
  FAToTile/FAToTile.cpp
  FAToTile/Placement.cpp
  FAToTile/Products.cpp
  FAToTile/Softmax.cpp
  FAToTile/WorkLoop.cpp
  TileToThreads/Fragments.cpp
  TileToThreads/Memory.cpp
  TileToThreads/Sync.cpp
  TileToThreads/Thread.cpp
  TileToThreads/TileToThreads.cpp
  USES MLIR LINK FADialects FATarget)
