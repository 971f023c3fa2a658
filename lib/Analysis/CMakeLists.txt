fa_add_library(FAAnalysis MaskAnalysis.cpp USES MLIR LINK FADialects)
