fa_add_library(FATarget
  AMD/CDNA.cpp
  AMD/GcnEmitter.cpp
  AMD/Hints.cpp
  AMD/Mfma.cpp
  AMD/Rocdl.cpp
  Apple/Apple.cpp
  Apple/Backend.cpp
  Apple/MetalExpressions.cpp
  Apple/MetalSource.cpp
  Apple/Serialize.cpp
  Apple/Simdgroup.cpp
  Emitter.cpp
  LLVMBackend.cpp
  LockstepTarget.cpp
  NVIDIA/Blackwell.cpp
  NVIDIA/BlackwellSchedules.cpp
  NVIDIA/Descriptors.cpp
  NVIDIA/Hopper.cpp
  NVIDIA/HopperSchedules.cpp
  NVIDIA/InlinePtx.cpp
  NVIDIA/NvidiaTarget.cpp
  NVIDIA/Nvvm.cpp
  NVIDIA/PtxEmitter.cpp
  NVIDIA/Ptxas.cpp
  NVIDIA/Tcgen05.cpp
  NVIDIA/Transpose.cpp
  NVIDIA/WarpMma.cpp
  NVIDIA/Wgmma.cpp
  Portable/Portable.cpp
  Portable/Scalarize.cpp
  Proposals.cpp
  Schedule.cpp
  Targets.cpp
  Tuning.cpp
  Vulkan/Arithmetic.cpp
  Vulkan/Backend.cpp
  Vulkan/Instructions.cpp
  Vulkan/Loops.cpp
  Vulkan/Module.cpp
  Vulkan/PlainProducts.cpp
  Vulkan/Vulkan.cpp
  USES MLIR LINK FADialects FASupport)

# Code objects are linked in process. The archives are named as files, so that
# each binary still chooses its own LLVM.
find_library(FA_LLD_ELF liblldELF.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(FA_LLD_COMMON liblldCommon.a HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
target_link_libraries(FATarget PUBLIC ${FA_LLD_ELF} ${FA_LLD_COMMON} z zstd)

# Apple's back end is in its driver, so all that we write is LLVM IR.
fa_add_library(FAAir
  Apple/Air.cpp
  Apple/AirAddresses.cpp
  Apple/AirArguments.cpp
  Apple/AirArithmetic.cpp
  Apple/AirIntrinsics.cpp
  Apple/Bitcode.cpp
  Apple/BitcodeInstructions.cpp
  Apple/BitcodeTables.cpp
  Apple/Metallib.cpp
  USES LLVM)
target_link_libraries(FATarget PUBLIC FAAir)
