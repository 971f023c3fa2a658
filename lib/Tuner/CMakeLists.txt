fa_add_library(FATuner Bench.cpp Choices.cpp Forward.cpp Subject.cpp Tuner.cpp
  HEADERS fa/Tuner USES MLIR LINK FACompiler FAHarness)
