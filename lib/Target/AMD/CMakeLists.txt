fa_add_library(FATargetAMD
  CDNA.cpp
  Chips.cpp
  GcnEmitter.cpp
  GcnSignals.cpp
  Hints.cpp
  Mfma.cpp
  Rocdl.cpp
  Schedules.cpp
  USES MLIR LINK FATargetCommon)

# Code objects are linked in process. The archives are named as files, so that
# each binary still chooses its own LLVM.
find_library(FA_LLD_ELF liblldELF.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(FA_LLD_COMMON liblldCommon.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
target_link_libraries(FATargetAMD PUBLIC ${FA_LLD_ELF} ${FA_LLD_COMMON} z zstd)
