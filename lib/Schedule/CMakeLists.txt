fa_add_library(FASchedule
  Backward.cpp
  Problem.cpp
  Proposals.cpp
  SharedMemory.cpp
  Tuning.cpp
  Verifier.cpp
  HEADERS fa/Schedule
  USES MLIR LINK FAAnalysis FATarget FATransforms)
