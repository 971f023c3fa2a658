# Points Clang at the old glibc, the libstdc++ and the MLIR that scripts/wheel.sh
# installs into $FA_WHEEL_ENV.

set(triple x86_64-conda-linux-gnu)
set(CMAKE_SYSROOT $ENV{FA_WHEEL_ENV}/${triple}/sysroot)
set(CMAKE_PREFIX_PATH $ENV{FA_WHEEL_ENV})
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${triple})
  set(CMAKE_${language}_COMPILER_EXTERNAL_TOOLCHAIN $ENV{FA_WHEEL_ENV})
endforeach()
set(CMAKE_EXE_LINKER_FLAGS_INIT -fuse-ld=lld)

# A system of that age has an older libstdc++ than C++20 needs, so each library
# has a hidden copy of the parts that it uses.
foreach(kind MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static-libstdc++ \
-Wl,--exclude-libs,libstdc++.a,--gc-sections,--as-needed")
endforeach()
# Its libgcc_s lacks the conversions of _Float16, which the archive has; the
# unwinder stays shared. Its libc has the last three apart.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT "-lgcc -ldl -lpthread -lrt")
