// Scales must be finite and a cap positive, as constants and at a call.

// DEFINE: %{check} = 2>&1 | FileCheck %s --check-prefix
// DEFINE: %{constant} = -e 's|^  // CONSTANT|%%x = arith.constant|' %s | not fa-opt %{check}
// RUN: sed -e 's/softcap(%%cap)/softcap(%%x)/; s/NUMBER/0.0/' %{constant} CAP
// RUN: sed -e 's/softcap(%%cap)/softcap(%%x)/; s/NUMBER/-30.0/' %{constant} CAP
// RUN: sed -e 's/softcap(%%cap)/softcap(%%x)/; s/NUMBER/1.0e-40/' %{constant} CAP
// CAP: op has a softcap of {{.*}}, but it must be positive and normal; leave it out for no cap
// RUN: sed -e 's/softcap(%%cap)/softcap(%%x)/; s/NUMBER/0x7F800000/' %{constant} FINITE
// RUN: sed -e 's/ scale(%%scale)/ scale(%%x)/; s/NUMBER/0x7FC00000/' %{constant} FINITE
// RUN: sed -e 's/v_scale(%%scale/v_scale(%%x/; s/NUMBER/0xFF800000/' %{constant} FINITE
// FINITE: op has a {{softcap|scale|v_scale}} of {{.*}}, but it must be finite

// DEFINE: %{run} = fa-run %s --q-len 20 --batch 1 --check
// RUN: not %{run} --target cpu --scalar softcap=0 %{check} CALL-CAP
// RUN: not %{run} --target gfx950 --emulate --scalar softcap=-1 %{check} CALL-CAP
// CALL-CAP: error: softcap must be positive and normal
// RUN: not %{run} --target cpu --scalar softcap=inf %{check} CALL-FINITE
// RUN: not %{run} --target cpu --scalar v_scale=nan %{check} CALL-FINITE
// CALL-FINITE: error: {{softcap|v_scale}} must be finite

// RUN: %{run} --target cpu --scalar softcap=3e38 --scale -1
// RUN: %{run} --target vulkan --scalar softcap=3e38

!t = tensor<?x?x1x16xf32>
func.func @f(%q: !t, %k: !t, %v: !t, %o: !t, %scale: f32, %cap: f32) -> !t {
  // CONSTANT NUMBER : f32
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)
      scale(%scale) softcap(%cap) v_scale(%scale : f32)
  return %r : !t
}
