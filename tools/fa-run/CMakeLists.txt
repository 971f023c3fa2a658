fa_add_tool(fa-run
  Accuracy.cpp
  Batch.cpp
  Description.cpp
  Indices.cpp
  Inputs.cpp
  Npy.cpp
  Runner.cpp
  Tensor.cpp
  fa-run.cpp

  LINK FACompiler FAEmulator FAHost FARuntime)
add_dependencies(fa-run fa-headers)
# The reference is the slow part of a check.
set_source_files_properties(Accuracy.cpp PROPERTIES COMPILE_OPTIONS -O2)
