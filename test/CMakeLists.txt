find_program(FA_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_custom_target(check-fa
  COMMAND ${FA_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR}
  USES_TERMINAL)
add_dependencies(check-fa fa-compile fa-lsp-server fa-opt fa-run fa-tune
  fa_mlir fa_mlir_runtime FAPlugin)
