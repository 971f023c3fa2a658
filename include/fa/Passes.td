//===- Passes.td - The passes of fa-mlir ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_PASSES_TD
#define FA_PASSES_TD

include "mlir/Pass/PassBase.td"

def CheckTargetPass : Pass<"fa-check-target", "::mlir::ModuleOp"> {
  let summary = "Check that a module can be lowered for a target";
  let description = [{
    The target must exist, must have schedules if one is given, and must be the
    one that any part of the module was already lowered for. No step of a kernel
    may stand outside one.
  }];
  let options = [
    Option<"target", "target", "std::string", [{""}], "The target's name">,
    Option<"schedule", "schedule", "std::string", [{""}],
           "An #fa.schedule for the ops that have none">
  ];
}

def ExpandMasksPass : Pass<"fa-expand-masks"> {
  let summary = "Write each named mask out as a region";
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def DifferentiateScoresPass : Pass<"fa-differentiate-scores"> {
  let summary = "Derive the derivative of each backward op's score function";
  let description = [{
    Fills the `derivative` region of each `fa.attention_backward` that has a
    score function and none yet. A branch that `arith.select` does not take adds
    nothing, even if its derivative is not finite. `math.absf` has the slope 0
    at 0, and the operands of a maximum or a minimum share it where they tie.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::math::MathDialect"];
}

def BuildKernelsPass : Pass<"fa-build-kernels", "::mlir::ModuleOp"> {
  let summary = "Turn each op on tensors into plans and kernels (level 1 to 2)";
  let description = [{
    Chooses or checks the schedules. Each becomes a `gpu.module` with a kernel
    made of the algorithm's steps, and a guarded plan in an `fa.entry`. The op
    is replaced with an `fa.dispatch` of that entry. An `fa.kernel` gets its
    schedule, its entry and its plans in the same way.
  }];
  let options = [
    Option<"target", "target", "std::string", [{""}], "The GPU's name">,
    Option<"schedule", "schedule", "std::string", [{""}],
           "An #fa.schedule for the ops that have none">,
    Option<"tuning", "tuning", "std::string", [{""}],
           "The path of a tuning file, or its text">,
    Option<"timeline", "timeline", "bool", "false",
           "(internal) Make tiled kernels record when their roles wait">
  ];
  let dependentDialects = ["::mlir::fa::tile::TileDialect",
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::gpu::GPUDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"];
}

def ConvertFAToTilePass
    : Pass<"convert-fa-to-tile", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Give each tile a layout, and each step a place (level 2 to 3)";
  let description = [{
    Spells out the softmax and the masks on fragments, and marks each step with
    the role, the stage and the order that the schedule gives it.
  }];
  let dependentDialects = ["::mlir::fa::tile::TileDialect",
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def PipelinePass : Pass<"fa-tile-pipeline", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Split a kernel into roles and pipeline its loops";
  let description = [{
    Obeys the `fa_tile.place` of each step, and searches for nothing. Each
    `fa_tile.fetch` becomes a channel; the products of a role of their own move
    into tensor memory; each role gets its own copy of the loops; the steps of a
    loop are staggered by stage and sorted by order. A step with no place runs
    right after the last of its operands.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::scf::SCFDialect"];
}

def ConvertTileToThreadsPass
    : Pass<"convert-tile-to-threads", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Lower tiles to what one thread does (level 3 to 4)";
  let description = [{
    Fragments become vectors of registers, and buffers and channels get their
    places in shared memory. The target supplies the instructions.
  }];
}

def BindParametersPass
    : Pass<"fa-bind-parameters", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Make what a kernel asks the host for its parameters";
}

def LowerThreadsPass : Pass<"fa-lower-threads", "::mlir::gpu::GPUModuleOp"> {
  let summary = "Lower a kernel to the dialects that its target serializes";
}

def SerializePass : Pass<"fa-serialize", "::mlir::ModuleOp"> {
  let summary = "Replace each module of kernels with a `gpu.binary`";
  let options = [
    Option<"assembler", "assembler", "std::string", [{""}],
           "The vendor's assembler; by default it is searched for">
  ];
}

//===----------------------------------------------------------------------===//
// The target `cpu`
//===----------------------------------------------------------------------===//

def ConvertFAToLinalgPass : Pass<"convert-fa-to-linalg"> {
  let summary = "Rewrite the ops on tensors as upstream ops on tensors";
  let description = [{
    Builds `scf.for` loops over the batch, the heads and blocks of 32 query
    rows, around `linalg.generic` ops that compute in f64. Only one block's
    scores exist at a time. A schedule on the op is ignored. As in `linalg`,
    dynamic sizes are assumed to agree. An op on memrefs becomes the same on
    tensor views of them, which must be bufferized again.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def BuildHostKernelsPass : Pass<"fa-build-host-kernels", "::mlir::ModuleOp"> {
  let summary = "Move each op on tensors into a kernel for the target `cpu`";
  let description = [{
    The kernel is a function on strided memrefs, in a module of its own, and is
    the plan of an `fa.entry`. An `fa.dispatch` of that entry takes the op's
    place.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::func::FuncDialect"];
}

def BufferizeHostKernelsPass
    : Pass<"fa-bufferize-host-kernels", "::mlir::ModuleOp"> {
  let summary = "Lower the kernels for `cpu` from linalg to loops on memrefs";
}

def LowerHostKernelsPass : Pass<"fa-lower-host-kernels", "::mlir::ModuleOp"> {
  let summary = "Lower the kernels for `cpu` from loops to the LLVM dialect";
}

def SerializeHostKernelsPass
    : Pass<"fa-serialize-host-kernels", "::mlir::ModuleOp"> {
  let summary = "Replace each kernel for `cpu` with a global of object code";
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

//===----------------------------------------------------------------------===//
// Embedding
//===----------------------------------------------------------------------===//

def ConvertLinalgToFAPass : Pass<"convert-linalg-to-fa"> {
  let summary = "Replace attention written out in linalg with `fa.attention`";
  let description = [{
    Looks through transposes, reshapes, casts and broadcasts for two products on
    tensors with a softmax between them. The elementwise ops before the softmax
    become the scale, a softcap, a bias, a mask and a score region; what follows
    from positions and small tensors is computed there instead of stored. A
    softmax that stays gets a missed remark in the category `fa` that says why.
  }];
  let dependentDialects = ["::mlir::fa::FADialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::tensor::TensorDialect"];
}

def EmbedBundlePass : Pass<"fa-embed-bundle", "::mlir::ModuleOp"> {
  let summary = "Replace entries and dispatches with calls of the runtime";
  let description = [{
    Packs the entries and the serialized kernels as a bundle in an LLVM global.
    Each `fa.entry` becomes a function that calls the runtime, and each
    `fa.dispatch` a call of that function: with `async`, between a `gpu.alloc`
    and a `gpu.dealloc` of its workspace. Only upstream ops remain.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::func::FuncDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::tensor::TensorDialect"];
}

#endif // FA_PASSES_TD
