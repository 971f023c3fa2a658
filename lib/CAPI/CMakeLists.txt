fa_add_library(FACAPIRuntime Runtime.cpp LINK FARuntime)
