//===- Intrinsics.cpp - NVVM intrinsics as PTX ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Intrinsics.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Instructions.h"
#include "llvm/Support/Regex.h"

using namespace llvm;

namespace {
struct Spelling {
  /// A regular expression for the whole name after `llvm.nvvm.`.
  StringLiteral name;
  /// PTX in which `\1` stands for the expression's first group, and so on.
  StringLiteral ptx;
};
} // namespace

// clang-format off
static constexpr Spelling kSpellings[] = {
    {R"(read\.ptx\.sreg\.cluster\.(.*))", R"(mov.u32 $0, %cluster_\1;)"},
    {R"(read\.ptx\.sreg\.(.*))", R"(mov.u32 $0, %\1;)"},
    {R"(internal\.addrspace\.wrap\..*)", "mov.b64 $0, $1;"},

    {R"((ex2|lg2|rcp|sqrt|rsqrt|tanh|sin|cos)\.approx(\.ftz)?\.f(32)?)", R"(\1.approx\2.f32 $0, $1;)"},
    {R"((rcp|sqrt)\.rn(\.ftz)?\.f)", R"(\1.rn\2.f32 $0, $1;)"},
    {R"(div\.(approx|full|rn)(\.ftz)?(\.f)?)", R"(div.\1\2.f32 $0, $1, $2;)"},
    {R"(ff2(b?f16x2)\.rn)", R"(cvt.rn.\1.f32 $0, $1, $2;)"},
    {R"(f2(b?f16)\.rn)", R"(cvt.rn.\1.f32 $0, $1;)"},
    {R"(ff\.to\.e4m3x2\.rn)", "cvt.rn.satfinite.e4m3x2.f32 $0, $1, $2;"},
    {R"(e4m3x2\.to\.f16x2\.rn)", "cvt.rn.f16x2.e4m3x2 $0, $1;"},
    {"prmt", "prmt.b32 $0, $1, $2, $3;"},

    {R"(shfl\.sync\.([a-z]+)\.[if]32)", R"(shfl.sync.\1.b32 $0, $2, $3, $4, $1;)"},
    {R"(shfl\.sync\.([a-z]+)\.[if]32p)", R"(shfl.sync.\1.b32 $0|$1, $3, $4, $5, $2;)"},
    {R"(vote\.(all|any|uni)\.sync)", R"(vote.sync.\1.pred $0, $2, $1;)"},
    {R"(vote\.ballot\.sync)", "vote.sync.ballot.b32 $0, $2, $1;"},
    {R"(elect\.sync)", "elect.sync $0|$1, $2;"},
    {R"(setmaxnreg\..*)", R"(\0 $0;)"},

    {R"(bar\.warp\.sync)", "bar.warp.sync $0;"},
    {R"(barrier\.cta\.sync(\.aligned)?\.all)", "barrier.sync $0;"},
    {R"(barrier\.cta\.(sync|arrive)(\.aligned)?\.count)", R"(barrier.\1 $0, $1;)"},

    {R"(barrier\.cluster\..*)", R"(\0;)"},
    {R"(mapa\.shared\.cluster)", "mapa.shared::cluster.u32 $0, $1, $2;"},
    {R"(griddepcontrol\.wait)", "griddepcontrol.wait;"},
    {R"(griddepcontrol\.launch.dependents)", "griddepcontrol.launch_dependents;"},

    {R"(mbarrier\.init(\.shared)?)", "mbarrier.init [$0], $1;"},
    {R"(mbarrier\.inval(\.shared)?)", "mbarrier.inval [$0];"},
    {R"(mbarrier\.arrive(\.shared)?)", "mbarrier.arrive $0, [$1];"},
    {R"(mbarrier\.arrive\.scope\.[a-z]+\.space\.cta)", "mbarrier.arrive $0, [$1], $2;"},
    {R"(mbarrier\.arrive\.expect\.tx\.scope\.[a-z]+\.space\.cta)", "mbarrier.arrive.expect_tx $0, [$1], $2;"},
    {R"(mbarrier\.expect\.tx\.scope\.[a-z]+\.space\.cta)", "mbarrier.expect_tx [$0], $1;"},
    {R"(mbarrier\.(try|test)\.wait(\.parity)?(\.tl)?(\.shared|\.scope\.[a-z]+\.space\.cta)?)", R"(mbarrier.\1_wait\2 $0, [$1], $2;)"},

    {R"(fence\.(mbarrier_init\.release\.cluster|proxy\.async(\.global)?))", R"(\0;)"},
    {R"(fence\.proxy\.async\.shared_(cta|cluster))", R"(fence.proxy.async.shared::\1;)"},
    {"nanosleep", "nanosleep.u32 $0;"},
    {R"(pm\.event\.mask)", "pmevent.mask $0;"},
    {R"(prefetch\.tensormap\.p[0-9]+)", "prefetch.tensormap [$0];"},
    {R"(cp\.async\.bulk\.commit\.group)", "cp.async.bulk.commit_group;"},
    {R"(cp\.async\.bulk\.wait\.group(\.read)?)", R"(cp.async.bulk.wait_group\1 $0;)"},

    {R"((cp\.async\.c[ag]\.shared\.global)\.([0-9]+))", R"(\1 [$0], [$1], \2;)"},
    {R"((cp\.async\.c[ag]\.shared\.global)\.([0-9]+)\.s)", R"(\1 [$0], [$1], \2, $2;)"},
    {R"(cp\.async\.mbarrier\.arrive.*)", R"(\0.b64 [$0];)"},
    {R"(cp\.async\.commit\.group)", "cp.async.commit_group;"},
    {R"(cp\.async\.wait\.group)", "cp.async.wait_group $0;"},
    {R"(cp\.async\.wait\.all)", "cp.async.wait_all;"},

    {R"(wgmma\.(fence|commit_group)\.sync\.aligned)", R"(\0;)"},
    {R"(wgmma\.wait_group\.sync\.aligned)", R"(\0 $0;)"},

    {R"(tcgen05\.wait\.(ld|st))", R"(tcgen05.wait::\1.sync.aligned;)"},
    {R"(tcgen05\.fence\.(before|after)\.thread\.sync)", R"(tcgen05.fence::\1_thread_sync;)"},
};
// clang-format on

/// Spells `{$first, ...}`.
static std::string spellVector(unsigned first, unsigned count) {
  SmallVector<std::string> registers;
  for (unsigned index = first; index < first + count; ++index)
    registers.push_back("$" + utostr(index));
  return "{" + join(registers, ", ") + "}";
}

static std::optional<std::string> spellMatrixMove(StringRef name) {
  static const Regex pattern(
      R"(^((ld|st)matrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.b16)\.p[03]$)");
  SmallVector<StringRef> groups;
  if (!pattern.match(name, &groups))
    return std::nullopt;
  unsigned count = groups[3].front() - '0';
  if (groups[2] == "st")
    return (groups[1] + " [$0], " + spellVector(1, count) + ";").str();
  return (groups[1] + " " + spellVector(0, count) + ", [$" + Twine(count) +
          "];")
      .str();
}

static std::optional<std::string> spellTensorCopy(StringRef name,
                                                  const CallInst &call) {
  static const Regex pattern(
      R"(^cp\.async\.bulk\.tensor\.(g2s|g2s\.cta|s2g|prefetch)\.tile\.([1-5])d$)");
  SmallVector<StringRef> groups;
  if (!pattern.match(name, &groups))
    return std::nullopt;
  unsigned rank = groups[2].front() - '0';
  if (groups[1] == "prefetch")
    return "cp.async.bulk.prefetch.tensor." + utostr(rank) +
           "d.L2.global [$0, " + spellVector(1, rank) + "];";
  std::string opcode = "cp.async.bulk.tensor." + utostr(rank) + "d";
  if (groups[1] == "s2g")
    return opcode + ".global.shared::cta.bulk_group [$1, " +
           spellVector(2, rank) + "], [$0];";

  // After the coordinates come a multicast mask, a cache hint, a flag for each
  // of those, and a CTA group.
  auto isZero = [&](unsigned index) {
    return cast<Constant>(call.getArgOperand(3 + rank + index))->isNullValue();
  };
  if (groups[1] == "g2s" && !(isZero(2) && isZero(4)))
    return std::nullopt;
  return opcode +
         ".shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$2, " +
         spellVector(3, rank) + "], [$1];";
}

std::optional<std::string>
fa_mlir::emulator::nvidia::spellIntrinsic(const CallInst &call) {
  static const std::vector<Regex> patterns = [] {
    std::vector<Regex> all;
    for (const Spelling &spelling : kSpellings)
      all.emplace_back(("^" + spelling.name + "$").str());
    return all;
  }();

  if (call.getIntrinsicID() == Intrinsic::not_intrinsic)
    return std::nullopt;
  StringRef name = call.getCalledFunction()->getName();
  if (!name.consume_front("llvm.nvvm."))
    return std::nullopt;
  for (auto [pattern, spelling] : zip_equal(patterns, kSpellings))
    if (pattern.match(name))
      return pattern.sub(spelling.ptx, name);
  if (std::optional<std::string> ptx = spellMatrixMove(name))
    return ptx;
  return spellTensorCopy(name, call);
}
