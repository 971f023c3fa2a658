fa_add_library(FAHost HostDriver.cpp USES LLVM LINK FARuntime FASupport)
