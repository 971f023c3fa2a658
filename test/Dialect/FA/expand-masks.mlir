// RUN: fa-opt %small -fa-expand-masks | FileCheck %s

//  CHECK-NOT: #fa.causal
//      CHECK: ^bb0(%{{.*}}: i32, %{{.*}}: i32, %[[I:.*]]: i32, %[[J:.*]]: i32):
// CHECK-NEXT:   %[[VISIBLE:.*]] = arith.cmpi sle, %[[J]], %[[I]]
// CHECK-NEXT:   fa.yield %[[VISIBLE]]
