fa_add_tool(fa-opt fa-opt/fa-opt.cpp LINK FACompiler)
fa_add_tool(fa-lsp-server fa-lsp-server/fa-lsp-server.cpp LINK FACompiler)
fa_add_tool(fa-compile fa-compile/fa-compile.cpp LINK FACompiler)
add_subdirectory(fa-run)
