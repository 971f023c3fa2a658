// Appended to a program, this runs it in the emulator instead of on GPU 0.
llvm.func @fa_create_device(%device: !llvm.ptr) -> i32 {
  %target = llvm.mlir.addressof @target : !llvm.ptr
  %seed = llvm.mlir.constant(0 : i64) : i64
  %processors = llvm.mlir.constant(2 : i32) : i32
  %status = llvm.call @faDeviceCreateEmulator(%target, %seed, %processors, %device)
      : (!llvm.ptr, i64, i32, !llvm.ptr) -> i32

  %text = llvm.mlir.addressof @opened : !llvm.ptr
  %ignored = llvm.call @puts(%text) : (!llvm.ptr) -> i32
  llvm.return %status : i32
}
llvm.mlir.global private constant @target("sm_90a\00")
llvm.mlir.global private constant @opened("opened a device\00")
llvm.func @faDeviceCreateEmulator(!llvm.ptr, i64, i32, !llvm.ptr) -> i32
llvm.func @puts(!llvm.ptr) -> i32
