fa_add_unittest(FACompilerTests PassOrderTest.cpp LINK FACompiler MLIR LLVM)
