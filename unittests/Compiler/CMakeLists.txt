fa_add_unittest(FACompilerTests
  BackwardBuilderTest.cpp PassOrderTest.cpp SharedMemoryTest.cpp
  LINK FACompiler MLIR LLVM)
