"""Prints where the installed package has its C headers, libraries and tools."""

import argparse

from fa_mlir._library import PACKAGE

_FOLDERS = {
    "--includedir": ("include", "the folder that holds fa-c"),
    "--libdir": (".", "the folder of libfa_mlir_runtime.so and libfa_mlir.so"),
    "--cmakedir": ("cmake", "FA_DIR, for find_package(FA)"),
    "--bindir": ("bin", "the folder of the tools, which start there without Python"),
}


def _main() -> None:
    parser = argparse.ArgumentParser("python -m fa_mlir", description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    for flag, (folder, meaning) in _FOLDERS.items():
        choice.add_argument(flag, dest="folder", action="store_const", const=folder, help=meaning)
    folder = parser.parse_args().folder
    if not (PACKAGE / "bin").is_dir():
        parser.error(f"{PACKAGE} is not from a wheel; in a checkout, use `cmake --install build`")
    print(PACKAGE / folder)


if __name__ == "__main__":
    _main()
