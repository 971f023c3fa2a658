fa_add_wheel_tool(fa-opt fa-opt/fa-opt.cpp MAIN faInternalOptMain
  LINK FACompiler)
fa_add_wheel_tool(fa-compile fa-compile/fa-compile.cpp fa-compile/Header.cpp
  MAIN faInternalCompileMain LINK FACompiler)
fa_add_wheel_tool(fa-run fa-run/fa-run.cpp MAIN faInternalRunMain
  LINK FACompiler FAHarness)
if(FA_WHEEL)
  return()
endif()

fa_add_tool(fa-lsp-server fa-lsp-server/fa-lsp-server.cpp LINK FACompiler)
fa_add_tool(fa-tune fa-tune/fa-tune.cpp LINK FATuner)
# A Vulkan driver may bring its own LLVM, and must not find our instantiations
# of that one's templates.
foreach(tool fa-run fa-tune)
  target_link_options(${tool} PRIVATE LINKER:--exclude-libs,ALL)
endforeach()

add_library(FAPlugin MODULE fa-plugin/fa-plugin.cpp)
target_compile_definitions(FAPlugin PRIVATE FA_VERSION="${PROJECT_VERSION}")
target_link_libraries(FAPlugin PRIVATE FACompiler MLIR LLVM)
target_link_options(FAPlugin PRIVATE -fuse-ld=lld)
install(TARGETS FAPlugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
