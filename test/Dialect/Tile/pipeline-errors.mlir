// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-tile-pipeline -allow-unregistered-dialect

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        // expected-error @below {{is placed in role 2, but there are 2}}
        "step"() {fa_tile.place = #fa_tile.place<role = 2, stage = 0, order = 0>} : () -> ()
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        // expected-error @below {{cannot be pipelined; use 'scf.for' and 'scf.if'}}
        "step"() ({}) {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 0>} : () -> ()
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        // expected-error @below {{is placed in role 1, but role 0 uses it; only buffers and what is in tensor memory can cross roles}}
        %x = "make"() {fa_tile.place = #fa_tile.place<role = 1, stage = 0, order = 0>} : () -> f32
        "use"(%x) {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 1>} : (f32) -> ()
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        %x = "make"() {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 1>} : () -> f32
        // expected-error @below {{is placed before a value that it uses}}
        "use"(%x) {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 0>} : (f32) -> ()
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        %x = "make"() {fa_tile.place = #fa_tile.place<role = 0, stage = 1, order = 0>} : () -> f32
        // expected-error @below {{is placed before a value that it uses}}
        "use"(%x) {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 1>} : (f32) -> ()
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        // expected-error @below {{has results, so its stage must be 0 or 1}}
        %x = "make"() {fa_tile.place = #fa_tile.place<role = 0, stage = -1, order = 0>} : () -> f32
      }
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @k(%n: index) kernel {
    %zero = arith.constant 0 : index
    fa_tile.roles warps [8, 4] registers [0, 0] {
      // expected-error @below {{must count in integers, such as i32}}
      scf.for %i = %zero to %n step %n {
        "step"() {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 0>} : () -> ()
      }
    }
    gpu.return
  }
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        %t = fa.argument "out" : tensor<?x?x1x32xf32>
        %s = fa.sequence %t[%n, %n] : tensor<?x?x1x32xf32>
        // expected-error @below {{can be used only by products, reads, conversions and sends}}
        %b = fa_tile.fetch %s[%n] slots 2 : !b
        "use"(%b) : (!b) -> ()
      }
    }
    gpu.return
  }
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        %t = fa.argument "out" : tensor<?x?x1x32xf32>
        %s = fa.sequence %t[%n, %n] : tensor<?x?x1x32xf32>
        // expected-error @below {{expected from 1 to 16 slots}}
        %b = fa_tile.fetch %s[%n] slots 17 : !b
        %x = fa_tile.read %b : !b -> !f
      }
    }
    gpu.return
  }
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8, 4] registers [0, 0] {
      scf.for %i = %zero to %n step %one : i32 {
        %x = "make"() : () -> !f
        %b = fa_tile.alloc : !b
        %p = fa_tile.mma %x, %b {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 0>} : (!f, !b) -> !fa_tile.pending<!f>
        // expected-error @below {{must be in the block and stage of its product}}
        %r = fa_tile.await %p {fa_tile.place = #fa_tile.place<role = 0, stage = 1, order = 1>} : !fa_tile.pending<!f>
      }
    }
    gpu.return
  }
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
gpu.module @m {
  gpu.func @k(%n: i32) kernel {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    fa_tile.roles warps [8] registers [0] {
      %t = fa.argument "k" : tensor<?x?x1x32xf32>
      %s = fa.sequence %t[%zero, %zero] : tensor<?x?x1x32xf32>
      scf.for %i = %zero to %n step %one : i32 {
        // expected-error @below {{gives a buffer to steps of two stages}}
        %b = fa_tile.fetch %s[%i] slots 1 {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 0>} : !b
        %x = fa_tile.read %b {fa_tile.place = #fa_tile.place<role = 0, stage = 0, order = 1>} : !b -> !f
        %y = fa_tile.read %b {fa_tile.place = #fa_tile.place<role = 0, stage = 1, order = 2>} : !b -> !f
      }
    }
    gpu.return
  }
}
