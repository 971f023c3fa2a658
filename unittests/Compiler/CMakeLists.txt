fa_add_unittest(FACompilerTests PassOrderTest.cpp SharedMemoryTest.cpp
  LINK FACompiler MLIR LLVM)
