//===- Indices.cpp - Seeded offsets, lengths and pages --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Indices.h"

#include "Dice.h"
#include "fa/Harness/Batch.h"

#include <numeric>

using namespace fa_mlir::harness;
using namespace llvm;

namespace {
struct IndexDice : Dice {
  using Dice::Dice;

  /// Cuts `total` rows at random places.
  void cut(Tensor &offsets, int64_t total) {
    std::vector<int64_t> cuts(offsets.size());
    for (int64_t &cut : cuts)
      cut = roll(total);
    cuts.back() = total;
    cuts.front() = 0;
    sort(cuts);
    for (auto [index, cut] : enumerate(cuts))
      offsets.setInteger(static_cast<int64_t>(index), cut);
  }

  /// Gives each sequence a share of the room that `taken`, if any, leaves of
  /// `capacity`.
  void share(Tensor &shares, int64_t capacity, const Tensor *taken) {
    for (int64_t index = 0; index < shares.size(); ++index) {
      int64_t used = taken ? taken->getInteger(index) : 0;
      shares.setInteger(
          index, roll(capacity - std::clamp<int64_t>(used, 0, capacity)));
    }
  }

  /// Deals shuffled pages out, again from the start if they run out.
  void deal(Tensor &table, int64_t pages) {
    std::vector<int64_t> deck(std::max<int64_t>(pages, 1));
    std::iota(deck.begin(), deck.end(), 0);
    for (int64_t last = pages - 1; last > 0; --last)
      std::swap(deck[last], deck[roll(last)]);
    for (int64_t index = 0; index < table.size(); ++index)
      table.setInteger(index, deck[index % deck.size()]);
  }
};
} // namespace

void fa_mlir::harness::drawIndices(const runtime::Entry &entry,
                                   const InputOptions &options,
                                   Tensors &tensors) {
  auto missing = [&](StringRef name) -> Tensor * {
    std::optional<size_t> index = findArgument(entry, name);
    return index && !options.files.contains(name) ? &tensors[*index] : nullptr;
  };
  Batch batch(entry, tensors);
  const Tensor *q = batch.find("q"), *k = batch.find("k");
  if (!q || !k)
    return;

  IndexDice dice(options.seed);
  if (Tensor *offsets = missing("q_offsets"))
    dice.cut(*offsets, q->getLength());
  if (Tensor *offsets = missing("kv_offsets"))
    dice.cut(*offsets, k->getLength());
  if (Tensor *lengths = missing("q_lengths"))
    dice.share(*lengths, q->getLength(), nullptr);
  if (Tensor *lengths = missing("kv_lengths"))
    dice.share(*lengths, k->size() ? batch.getKeyCapacity() : 0,
               missing("kv_starts") ? nullptr : batch.find("kv_starts"));
  if (Tensor *starts = missing("kv_starts"))
    dice.share(*starts, k->getLength(), batch.find("kv_lengths"));
  if (Tensor *table = missing("page_table"))
    dice.deal(*table, k->size() ? k->getShape().front() : 0);
}
