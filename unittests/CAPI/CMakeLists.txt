fa_add_unittest(FACAPITests CAPITest.cpp
  LINK FACAPICompiler MLIR LLVM GTest::gmock)
