find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# It links neither Python, nor PyTorch, nor libfa_mlir.so: the package hands it
# what it calls.
add_library(fa_mlir_python MODULE Arguments.cpp Invocation.cpp Module.cpp
  Operand.cpp Torch.cpp)
target_include_directories(fa_mlir_python SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
fa_own_headers(fa_mlir_python fa-c)
# The stable ABI of Python 3.11, which every later version loads.
target_compile_definitions(fa_mlir_python PRIVATE Py_LIMITED_API=0x030B0000)
target_compile_options(fa_mlir_python PRIVATE -O2 -fno-exceptions -fno-plt)
set_target_properties(fa_mlir_python PROPERTIES
  PREFIX "" SUFFIX .abi3.so CXX_VISIBILITY_PRESET hidden)

if(FA_WHEEL)
  install(TARGETS fa_mlir_python LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
