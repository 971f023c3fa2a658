fa_add_library(FATuner Bench.cpp Choices.cpp Subject.cpp Tuner.cpp
  USES MLIR LINK FACompiler FAHarness)
