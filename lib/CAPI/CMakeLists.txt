fa_add_library(FACAPIRuntime Embedded.cpp Runtime.cpp
  HEADERS fa-c LINK FARuntime)
fa_add_library(FACAPICompiler Compiler.cpp HostDevices.cpp MetalDevice.cpp
  Tuner.cpp USES MLIR LINK FACAPIRuntime FACompiler FAEmulator FAHost FATuner)

# libfa_mlir_runtime.so launches bundles and has no LLVM in it.
add_library(fa_mlir_runtime SHARED $<TARGET_OBJECTS:FACAPIRuntime>)
target_link_libraries(fa_mlir_runtime PRIVATE FARuntime)

# libfa_mlir.so has both halves and needs no installed LLVM. The archives are
# named as files because Debian's imported targets bring in the shared LLVM; lld
# takes from them what is used, in any order.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a
  ${LLVM_LIBRARY_DIR}/libPolly*.a)
add_library(fa_mlir SHARED
  $<TARGET_OBJECTS:FACAPIRuntime> $<TARGET_OBJECTS:FACAPICompiler>)
# lld initialises every back end of LLVM, which would bring in 60 MB of them.
# The linker takes these empty functions instead.
set(unused ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused AMDGPU NVPTX ${LLVM_NATIVE_ARCH})
foreach(part TargetInfo Target TargetMC AsmPrinter AsmParser)
  list(TRANSFORM unused REPLACE ".+" "void LLVMInitialize\\0${part}(void) {}"
    OUTPUT_VARIABLE functions)
  list(APPEND lines ${functions})
endforeach()
# lld also calls llvm::sys::RemoveFileOnSignal, which would put LLVM's handlers
# in place of the program's.
set(remove_on_signal
  _ZN4llvm3sys18RemoveFileOnSignalENS_9StringRefEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
list(APPEND lines "_Bool __wrap_${remove_on_signal}(void) { return 0\; }")
target_link_options(fa_mlir PRIVATE LINKER:--wrap=${remove_on_signal})
list(JOIN lines "\n" lines)
file(CONFIGURE OUTPUT Stubs.c CONTENT "${lines}\n")
target_sources(fa_mlir PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/Stubs.c)
target_link_libraries(fa_mlir PRIVATE FACAPICompiler ${archives} z zstd)

foreach(library fa_mlir fa_mlir_runtime)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${library} PROPERTIES
    LINKER_LANGUAGE CXX LINK_DEPENDS ${exports})
  target_link_options(${library} PRIVATE -fuse-ld=lld
    LINKER:--version-script=${exports},--undefined-version
    LINKER:--gc-sections,--no-undefined,--as-needed
    $<$<NOT:$<CONFIG:Debug,RelWithDebInfo>>:LINKER:--strip-all>)
  fa_own_headers(${library} fa-c)
  fa_export(${library})
endforeach()
