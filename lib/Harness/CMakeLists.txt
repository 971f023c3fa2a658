fa_add_library(FAHarness
  Accuracy.cpp
  Append.cpp
  Batch.cpp
  Contents.cpp
  Description.cpp
  Device.cpp
  Gradients.cpp
  Indices.cpp
  Inputs.cpp
  Interpreter.cpp
  Npy.cpp
  Runner.cpp
  Tensor.cpp
  Trace.cpp
  HEADERS fa/Harness
  USES LLVM LINK FADialects FAEmulator FAHost FARuntime FASupport)
add_dependencies(FAHarness fa-headers)
# The reference is the slow part of a check.
set_source_files_properties(Accuracy.cpp Description.cpp Gradients.cpp
  Interpreter.cpp PROPERTIES COMPILE_OPTIONS -O2)
