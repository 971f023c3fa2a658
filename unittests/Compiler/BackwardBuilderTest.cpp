//===- BackwardBuilderTest.cpp - The backward op of a forward one ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"
#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

#include "gtest/gtest.h"

using namespace mlir;
using namespace mlir::fa;

static constexpr const char *kSource = R"mlir(
  !t = tensor<?x?x2x64xf16>
  !lse = tensor<?x2x?xf32>
  func.func @f(%q: !t, %k: !t, %v: !t, %init: !t, %lse: !lse, %do: !t,
               %dq: !t, %dk: !t, %dv: !t, %cap: f32, %gain: f32,
               %n: tensor<?xi32>, %sinks: tensor<2xf32>,
               %table: tensor<9xf16>, %dsinks: tensor<2xf32>,
               %dgain: tensor<f32>, %dtable: tensor<9xf16>) {
    %r:2 = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init, %lse : !t, !lse)
        mask(#fa.causal) align(top_left) softcap(%cap) splits(2)
        kv_lengths(%n : tensor<?xi32>) sinks(%sinks : tensor<2xf32>) score {
    ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
      %scaled = arith.mulf %s, %gain : f32
      %read = fa.read %table[%j] : tensor<9xf16>
      %wide = arith.extf %read : f16 to f32
      %sum = arith.addf %scaled, %wide : f32
      fa.yield %sum : f32
    }
    return
  })mlir";

TEST(BackwardBuilder, KeepsWhatTheForwardOpComputes) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  auto module = parseSourceString<ModuleOp>(kSource, &context);
  ASSERT_TRUE(module);
  auto function = *module->getOps<func::FuncOp>().begin();
  auto forward = *function.getOps<AttentionOp>().begin();
  ValueRange arguments = function.getArguments();

  OpBuilder b(function.front().getTerminator());
  auto backward = AttentionBackwardOp::create(
      b, forward.getLoc(), forward, arguments[5], arguments.slice(6, 3));
  ASSERT_TRUE(succeeded(verify(*module)));

  llvm::StringMap<Value> found;
  for (const NamedOperand &operand : backward.getNamedOperands())
    found[operand.name] = operand.value;
  EXPECT_EQ(found["out"], forward->getResult(0));
  EXPECT_EQ(found["lse"], forward->getResult(1));
  EXPECT_EQ(found["out_grad"], arguments[5]);
  EXPECT_EQ(found["v_grad"], arguments[8]);
  for (const NamedOperand &operand : forward.getNamedOperands())
    if (!operand.isOutput)
      EXPECT_EQ(found[operand.name], operand.value) << operand.name;
  EXPECT_EQ(backward.getNamedMask(), forward.getNamedMask());
  EXPECT_EQ(backward.getAlignment(), Alignment::TopLeft);
}

TEST(BackwardBuilder, MarksTheCapturesThatGetGradients) {
  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  auto module = parseSourceString<ModuleOp>(kSource, &context);
  ASSERT_TRUE(module);
  auto function = *module->getOps<func::FuncOp>().begin();
  auto forward = *function.getOps<AttentionOp>().begin();
  ValueRange x = function.getArguments();

  OpBuilder b(function.front().getTerminator());
  auto backward = AttentionBackwardOp::create(
      b, forward.getLoc(), forward, x[5], x.slice(6, 3),
      {.sinks = x[14], .captures = {{x[10], x[15]}, {x[13], x[16]}}});
  ASSERT_TRUE(succeeded(verify(*module)));
  EXPECT_EQ(backward->getNumResults(), 6U);

  auto marks = llvm::to_vector(backward.getScore().getOps<VariableOp>());
  ASSERT_EQ(marks.size(), 2U);
  EXPECT_EQ(marks[0].getValue(), x[10]);
  EXPECT_EQ(marks[1].getNumber(), 1U);
  EXPECT_EQ(marks[1].getIndices().front(),
            backward.getScore().getArguments().back());
  for (VariableOp mark : marks)
    EXPECT_TRUE(mark->hasOneUse());
}
