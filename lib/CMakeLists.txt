add_subdirectory(Runtime)
add_subdirectory(Emulator)
add_subdirectory(CAPI)
