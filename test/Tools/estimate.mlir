// The report estimates each key loop's speed, and says that it is an estimate.

// DEFINE: %{fields} =
// DEFINE: %{report} = env FA_PTXAS= fa-compile %s --report --schedule '#fa.schedule<%{fields}>'

// A group's products take 1,024 cycles, and its 64 exponentials a thread 512.
// An H100 takes 2,188 cycles for this step, so 1,860 to 2,516 are within 15%.

// REDEFINE: %{fields} = queries = 64, keys = 128, groups = 1, overlap = false
// RUN: %{report} --target sm_90a | FileCheck %s --check-prefix SERIAL
//      SERIAL: estimate: {{(19..|2[0-4]..)}} cycles a key step, by a model in which no copy is late
// SERIAL-NEXT:   busy: tensor {{[45].}}%, exp 2{{.}}%
// SERIAL-NEXT:   warp 0, one of 4 from to tensor exp FMA ALU shared issue
// SERIAL-NEXT:     product {{[0-9]+ [0-9]+}} 512 96{{$}}
// SERIAL-NEXT:     wait for a product
// SERIAL-NEXT:     compare, convert
// SERIAL-NEXT:     exponentials {{[0-9]+ [0-9]+}} 528
// SERIAL-NEXT:     product {{[0-9]+ [0-9]+}} 512 64{{$}}
// SERIAL-NEXT:     wait for a product
// SERIAL-NEXT:     the rest
// SERIAL-NEXT: tiled kernel {{.*}}_copy_in
//  SERIAL-NOT:   estimate

// Two groups that do not overlap: an H100 takes 3,037 cycles.

// REDEFINE: %{fields} = queries = 128, keys = 128, groups = 2, overlap = false, turns = false
// RUN: %{report} --target sm_90a | FileCheck %s --check-prefix TWO
// TWO: estimate: {{(2[6-9]..|3[0-3]..)}} cycles

// The default schedule: an H100 takes 2,312.

// REDEFINE: %{fields} = queries = 128, keys = 128, groups = 2, late_rescale = true, late_weights = true, rescale_threshold = 8
// RUN: %{report} --target sm_90a | FileCheck %s --check-prefix OVERLAP
// OVERLAP: estimate: {{2[0-5]..}} cycles

// Blackwell's default keeps its tensor cores at least 70% busy.

// RUN: env FA_PTXAS= fa-compile %s --report --target sm_100a \
// RUN:   | FileCheck %s --check-prefix BLACKWELL --implicit-check-not "no estimate"
// BLACKWELL: tiled kernel
// BLACKWELL: busy: tensor
// BLACKWELL-SAME: {{^ ([7-9][0-9]|100)%}}
// BLACKWELL: naive kernel

// With no overlap they are less than half busy.

// REDEFINE: %{fields} = queries = 128, keys = 128, groups = 1, correction = true, overlap = false, rescale_threshold = 8, polynomial = 25
// RUN: %{report} --target sm_100a | FileCheck %s --check-prefix IDLE
// IDLE: busy: tensor {{[1-4][0-9]}}%

// Loops over lists of tiles, and with gathers, are read too.

// RUN: env FA_PTXAS= fa-compile %examples/documents.mlir --report --target sm_90a \
// RUN:     --schedule '#fa.schedule<queries = 64, keys = 32, groups = 1>' \
// RUN:   | FileCheck %s --check-prefix READ --implicit-check-not "no estimate"
// RUN: env FA_PTXAS= fa-compile %S/../Inputs/paged.mlir --report --target sm_90a \
// RUN:     --schedule '#fa.schedule<queries = 64, keys = 64, groups = 1>' \
// RUN:   | FileCheck %s --check-prefix READ --implicit-check-not "no estimate"
// READ: estimate: {{[0-9]+}} cycles

// AMD's targets are estimated from their assembly. A wave's 32 rows and 64 keys
// take 32 MFMAs on gfx950, and an exponential for each score. The default keeps
// the matrix cores at least 65% busy.

// RUN: fa-compile %s --report --target gfx950 | FileCheck %s --check-prefix AMD -DMFMA=32
// RUN: fa-compile %s --report --target gfx942 | FileCheck %s --check-prefix AMD -DMFMA=64
//      AMD: queries = 256
//      AMD: instructions: [[MFMA]] MFMA, {{.*}} 32 transcendental, {{.*}} LDS read
// AMD-NEXT: estimate: {{[0-9]+}} cycles a key step
// AMD-NEXT:   busy: matrix {{(6[5-9]|[7-9][0-9])}}%
//      AMD:   wave 0, one of 4 from to matrix exp VALU LDS loads issue
//      AMD:     stalls:
//      AMD:   wave 4, one of 4

// Without overlap they are less busy than that. On gfx942, whose products take
// twice as long, two waves on a SIMD would still overlap each other.

// REDEFINE: %{fields} = queries = 256, keys = 64, groups = 2, producer = false, turns = false, overlap = false, rescale_threshold = 8, staging = 0
// RUN: %{report} --target gfx950 | FileCheck %s --check-prefix AMD-IDLE
// REDEFINE: %{fields} = queries = 128, keys = 64, groups = 1, producer = false, overlap = false, rescale_threshold = 8, staging = 0
// RUN: %{report} --target gfx942 | FileCheck %s --check-prefix AMD-IDLE
// AMD-IDLE: busy: matrix {{([3-5][0-9]|6[0-4])}}%

!t = tensor<?x?x1x128xbf16>
func.func @f(%q: !t, %k: !t, %v: !t, %o: !t) -> !t {
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)
  return %r : !t
}
