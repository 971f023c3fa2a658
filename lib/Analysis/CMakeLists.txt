fa_add_library(FAAnalysis
  Allocation.cpp
  Hazards.cpp
  Intervals.cpp
  Loops.cpp
  MaskAnalysis.cpp
  HEADERS fa/Analysis
  USES MLIR LINK FADialects)
