fa_add_unittest(FAEmulatorTests
  BarrierTest.cpp
  InstructionTest.cpp
  KernelTest.cpp
  LaunchTest.cpp
  PipelineTest.cpp
  TensorCopyTest.cpp
  WGMMATest.cpp
  LINK FAEmulator LLVM)
