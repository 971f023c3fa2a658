// RUN: fa-opt %s --fa-lower-to-target=target=cpu --verify-diagnostics

!t = tensor<1x8x1x4xf32>
func.func @f(%x: !t, %init: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%init : !t)
  return %o : !t
}

// expected-error @+1 {{expected @fa_create_device to be an 'llvm.func' of type '!llvm.func<i32 (ptr)>'}}
func.func private @fa_create_device()
