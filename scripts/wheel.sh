#!/bin/bash
# Builds the manylinux wheel into dist. Debian's MLIR needs Debian's glibc, so
# this one is linked with conda-forge's. All else is kept in build-wheel.
set -euo pipefail
cd "$(dirname "$0")/.."

glibc=2.17
llvm=22.1.0
packages=(
  "sysroot_linux-64=$glibc" {libgcc,libstdcxx}-devel_linux-64=14
  {lld,llvmdev}="$llvm" zlib zstd-static
  libvulkan-headers=1.4.341 spirv-headers=1.4.341 python=3.11 pip
)

export FA_WHEEL_ENV=$PWD/build-wheel/env
export PATH=$PATH:$FA_WHEEL_ENV/bin
python=$FA_WHEEL_ENV/bin/python

# Only the headers, the archives and mlir-tblgen are used. The package is named
# by its file, so that it comes without the shared libraries that it depends on.
install_mlir() {
  micromamba search --json --channel conda-forge "mlir=$llvm" | "$python" -c '
import json, sys
print("@EXPLICIT\n{url}#{md5}".format_map(json.load(sys.stdin)["result"]["pkgs"][0]))
' >build-wheel/mlir.txt
  micromamba install --yes --quiet --prefix "$FA_WHEEL_ENV" --file build-wheel/mlir.txt
  # find_package(MLIR) would check that the shared libraries exist.
  sed -i /_cmake_import_check_/d "$FA_WHEEL_ENV/lib/cmake/mlir/MLIRTargets-release.cmake"
}

# The linker looks only in the sysroot, and so links these two statically. The
# licence of zstd must then go with the wheel.
copy_compressors() {
  local zstd
  cp "$FA_WHEEL_ENV"/lib/lib{z,zstd}.a "$FA_WHEEL_ENV"/*/sysroot/usr/lib64
  zstd=$("$python" -c 'import json, sys; print(json.load(sys.stdin)["extracted_package_dir"])' \
    <"$FA_WHEEL_ENV"/conda-meta/zstd-static-*.json)
  cp "$zstd/info/licenses/LICENSE" build-wheel/LICENSE.zstd
}

install_environment() {
  cmp -s scripts/wheel.sh "$FA_WHEEL_ENV/wheel.sh" && return
  echo "installing glibc $glibc and MLIR $llvm into build-wheel/env"
  rm -rf "$FA_WHEEL_ENV"
  micromamba create --yes --quiet --prefix "$FA_WHEEL_ENV" \
    --channel conda-forge "${packages[@]}"
  install_mlir
  copy_compressors
  "$python" -m pip install --quiet auditwheel patchelf scikit-build-core
  cp scripts/wheel.sh "$FA_WHEEL_ENV"
}

install_environment
rm -f build-wheel/*.whl dist/fa_mlir-*.whl
"$python" -m pip wheel . --verbose --no-deps --no-build-isolation \
  --wheel-dir build-wheel --config-settings build-dir=build-wheel/cmake \
  --config-settings wheel.license-files="LICENSE;build-wheel/LICENSE.zstd" \
  --config-settings cmake.define.CMAKE_TOOLCHAIN_FILE="$PWD/cmake/Manylinux.cmake"
"$python" -m auditwheel repair build-wheel/*.whl --wheel-dir dist \
  --plat "manylinux_${glibc/./_}_x86_64" --only-plat
