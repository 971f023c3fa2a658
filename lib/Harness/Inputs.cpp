//===- Inputs.cpp - The arguments of a run --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Inputs.h"

#include "Contents.h"
#include "Indices.h"
#include "fa/Harness/Batch.h"
#include "fa/Harness/Npy.h"

#include "fa/Runtime/ElementType.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace fa_mlir::harness;
using namespace llvm;
using fa_mlir::runtime::Argument;
using fa_mlir::runtime::Entry;

/// A cache is an output whose contents matter.
static bool isRead(const Argument &argument) {
  return argument.kind != Argument::Kind::Output ||
         argument.name.ends_with("_cache");
}

static bool isPaged(const Entry &entry) {
  return findArgument(entry, "page_table") || findArgument(entry, "slots");
}

namespace {
/// The sizes of a problem, each of which several arguments share.
struct Sizes {
  using Size = std::optional<int64_t>;
  using Shape = SmallVector<Size *>;

  Sizes(const Entry &entry, const InputOptions &options)
      : batch(options.batch), queryLength(options.queryLength),
        keyLength(options.keyLength), heads(options.heads),
        keyHeads(options.keyHeads), pageSize(options.pageSize),
        pages(options.pages), raggedKeys(findArgument(entry, "kv_offsets")),
        paged(isPaged(entry)), appends(isAppend(entry)),
        written(isKernel(entry)) {
    if (std::optional<size_t> rows =
            findArgument(entry, appends                     ? "k"
                                : findArgument(entry, "o0") ? "o0"
                                                            : "out"))
      raggedQueries = entry.arguments[*rows].shape.size() == 3;
  }

  /// Offsets have one entry more than there are sequences.
  int64_t countExtraEntries(StringRef name) const {
    return !written && name.ends_with("_offsets");
  }

  /// Whether the sizes of `name` are free, or may be 1 to broadcast.
  bool hasLooseShape(StringRef name) const {
    name.consume_back("_grad");
    return written || name.starts_with("capture") || name.ends_with("_scale") ||
           is_contained(
               {"bias", "alibi_slopes", "sinks", "documents", "dense_mask"},
               name);
  }

  /// Returns the size of each dimension of the argument called `name`.
  Shape of(StringRef name, size_t rank) {
    if (hasLooseShape(name))
      return ofLoose(name, rank);
    if (appends)
      return rank ? ofAppend(name) : Shape();
    auto queries = [&](Size *last) {
      return raggedQueries ? Shape{&totalQueries, &heads, last}
                           : Shape{&batch, &queryLength, &heads, last};
    };
    auto keys = [&](Size *last) {
      if (paged)
        return Shape{&pages, &pageSize, &keyHeads, last};
      return raggedKeys ? Shape{&totalKeys, &keyHeads, last}
                        : Shape{&batch, &keyLength, &keyHeads, last};
    };
    name.consume_back("_grad");
    Shape lse = raggedQueries ? Shape{&heads, &totalQueries}
                              : Shape{&batch, &heads, &queryLength};
    if (rank == lse.size() + 1)
      lse.push_back(&components);
    // The parts of `fa.lse_combine` are numbered.
    return StringSwitch<Shape>(name.rtrim("0123456789"))
        .Case("q", queries(&depth))
        .Case("k", keys(&depth))
        .Case("v", keys(&valueDepth))
        .Cases({"out", "o"}, queries(&valueDepth))
        .Case("lse", lse)
        .Case("page_table", {&batch, &tableWidth})
        .StartsWith("q_", {&batch})
        .StartsWith("kv_", {&batch})
        .Default({});
  }

  /// The same for an append, whose new tokens have the length of the queries.
  Shape ofAppend(StringRef name) {
    auto tokens = [&](const Shape &rest) {
      Shape shape =
          raggedQueries ? Shape{&totalQueries} : Shape{&batch, &queryLength};
      shape.append(rest);
      return shape;
    };
    auto cache = [&](Size *last) {
      return Shape{paged ? &pages : &sequences, paged ? &pageSize : &keyLength,
                   &keyHeads, last};
    };
    return StringSwitch<Shape>(name)
        .Cases({"q", "q_out"}, tokens({&heads, &depth}))
        .Case("k", tokens({&keyHeads, &depth}))
        .Case("v", tokens({&keyHeads, &valueDepth}))
        .Case("k_cache", cache(&depth))
        .Case("v_cache", cache(&valueDepth))
        .Cases({"slots", "positions"}, tokens({}))
        .StartsWith("rotary_", {&positions, &pairs})
        .Case("page_table", {&batch, &tableWidth})
        .Default({&batch});
  }

  /// The same for an operand of a mask or a score, which may leave out its
  /// first dimensions.
  Shape ofLoose(StringRef name, size_t rank) {
    if (written && rank == 4)
      return is_contained({"k", "v", "dk", "dv"}, name.rtrim("0123456789"))
                 ? Shape{&batch, &keyLength, &keyHeads, &depth}
                 : Shape{&batch, &queryLength, &heads, &depth};
    if (written && rank == 3)
      return {&batch, &heads, &queryLength};
    name.consume_back("_grad");
    Size *rows = raggedQueries ? &totalQueries : &queryLength;
    Size *keys = paged ? &capacity : raggedKeys ? &totalKeys : &keyLength;
    Shape all =
        StringSwitch<Shape>(name)
            .Cases({"bias", "dense_mask"}, {&batch, &heads, rows, keys})
            .Cases({"alibi_slopes", "sinks", "q_scale"}, {&batch, &heads})
            .Cases({"k_scale", "v_scale"}, {&keyHeads})
            .Case("documents", {&batch, keys})
            .Default({&longest, &longest});
    all.insert(all.begin(), rank, &widest);
    return Shape(ArrayRef(all).take_back(rank));
  }

  /// Lets a loose shape settle the sizes that nothing else has.
  void follow(StringRef name, ArrayRef<int64_t> shape) {
    for (auto [size, given] : zip_equal(ofLoose(name, shape.size()), shape))
      if (given > (written ? 0 : 1))
        *size = size->value_or(given);
  }

  /// Takes on the static sizes of `shape`, which is that of `name`.
  Status unify(StringRef name, ArrayRef<int64_t> shape) {
    if (hasLooseShape(name))
      return {};
    Shape sizes = of(name, shape.size());
    int64_t extra = countExtraEntries(name);
    if (sizes.size() != shape.size())
      return invalid("'" + name + "' has rank " + Twine(shape.size()) +
                     ", not " + Twine(sizes.size()));
    for (auto [dim, size, given] : enumerate(sizes, shape)) {
      if (given == Argument::kDynamic)
        continue;
      if (given < extra)
        return invalid("'" + name +
                       "' is empty, but must have batch + 1 entries");
      int64_t expected = size->value_or(given - extra) + extra;
      if (expected != given)
        return invalid("dimension " + Twine(dim) + " of '" + name + "' is " +
                       Twine(given) + ", but the options or another argument " +
                       "make it " + Twine(expected));
      *size = given - extra;
    }
    return {};
  }

  /// Makes ragged tensors of no known size end where `offsets` do.
  void cover(StringRef name, const Tensor &offsets) {
    Size &total = name == "q_offsets" ? totalQueries : totalKeys;
    total = total.value_or(
        std::max<int64_t>(offsets.getInteger(offsets.size() - 1), 0));
  }

  /// The lengths are past one tile, and end inside the next.
  void fillDefaults() {
    batch = batch.value_or(2);
    if (appends) {
      queryLength = queryLength.value_or(5);
      keyLength =
          keyLength.value_or(std::max<int64_t>(multiply(*queryLength, 2), 200));
    }
    queryLength = queryLength.value_or(keyLength.value_or(200));
    keyLength = keyLength.value_or(*queryLength);
    keyHeads = keyHeads.value_or(heads.value_or(2));
    heads = heads.value_or((written ? 1 : 2) * *keyHeads);
    totalQueries = totalQueries.value_or(multiply(*batch, *queryLength));
    totalKeys = totalKeys.value_or(multiply(*batch, *keyLength));
    pageSize = pageSize.value_or(16);
    tableWidth = tableWidth.value_or(
        divideCeilSigned(*keyLength, std::max<int64_t>(*pageSize, 1)));
    pages = pages.value_or(multiply(*batch, *tableWidth));
    capacity = multiply(*pageSize, *tableWidth);
    longest = std::max(raggedQueries ? *totalQueries : *queryLength,
                       paged        ? *capacity
                       : raggedKeys ? *totalKeys
                                    : *keyLength);
    widest = std::max(*batch, *heads);
    longest = std::max(*longest, *widest);
    sequences = sequences.value_or(*batch);
    positions = positions.value_or(*longest);
  }

  /// Saturates, so that `Tensor::create` refuses the result.
  static int64_t multiply(int64_t lhs, int64_t rhs) {
    int64_t product = 0;
    return MulOverflow(lhs, rhs, product) ? INT64_MAX : product;
  }

  Size batch, queryLength, keyLength, heads, keyHeads, pageSize, pages;
  Size depth, valueDepth, totalQueries, totalKeys, tableWidth, components = 2;
  /// The keys that a row of the page table spans.
  Size capacity;
  /// For captured tensors: past any position, and past any sequence or head.
  Size longest, widest;
  /// For an append: those of a dense cache, and the rotary tables' sizes.
  Size sequences, positions, pairs;
  bool raggedQueries = false, raggedKeys, paged, appends, written;
};
} // namespace

std::optional<size_t> fa_mlir::harness::findArgument(const Entry &entry,
                                                     StringRef name) {
  for (auto [index, argument] : enumerate(entry.arguments))
    if (argument.name == name)
      return index;
  return std::nullopt;
}

static Status setScalars(const Entry &entry, const InputOptions &options,
                         Tensors &tensors) {
  for (const auto &[name, text] : options.scalars) {
    std::optional<size_t> index = findArgument(entry, name);
    if (!index || entry.arguments[*index].kind != Argument::Kind::Scalar)
      return invalid("'" + entry.name + "' has no scalar '" + name + "'");
    if (Status status = parseScalar(text, tensors[*index]); !status)
      return invalid("--scalar=" + name + ": " + status.error().message);
  }
  return {};
}

Result<Tensors> fa_mlir::harness::makeArguments(const Entry &entry,
                                                const InputOptions &options) {
  if (options.scale && !findArgument(entry, "scale"))
    return invalid("--scale is given, but '" + entry.name + "' takes no scale");
  if ((options.pageSize || options.pages) && !isPaged(entry))
    return invalid("--page-size or --pages is given, but '" + entry.name +
                   "' takes no page_table");
  Sizes sizes(entry, options);
  for (const Argument &argument : entry.arguments)
    if (Status status = sizes.unify(argument.name, argument.shape); !status)
      return status.error();

  Tensors tensors(entry.arguments.size());
  for (const auto &[name, path] : options.files) {
    std::optional<size_t> index = findArgument(entry, name);
    if (!index || entry.arguments[*index].kind == Argument::Kind::Scalar ||
        !isRead(entry.arguments[*index]))
      return invalid("'" + entry.name + "' has no input '" + name + "'");
    Result<Tensor> tensor = readNpy(path);
    if (!tensor)
      return tensor.error();
    if (size_t rank = entry.arguments[*index].shape.size();
        tensor->getShape().size() != rank)
      return invalid(path + ": '" + name + "' has rank " +
                     Twine(tensor->getShape().size()) + ", not " + Twine(rank));
    if (Status status = sizes.unify(name, tensor->getShape()); !status)
      return invalid(path + ": " + status.error().message);
    if (ElementType type = entry.arguments[*index].type;
        tensor->getType() != type)
      return invalid(path + ": '" + name + "' has type " +
                     runtime::getTypeName(tensor->getType()) +
                     ", but the kernel takes " + runtime::getTypeName(type));
    tensors[*index] = std::move(*tensor);
  }
  for (auto [argument, tensor] : zip_equal(entry.arguments, tensors))
    if (sizes.countExtraEntries(argument.name) &&
        options.files.contains(argument.name))
      sizes.cover(argument.name, tensor);
  for (auto [argument, tensor] : zip_equal(entry.arguments, tensors))
    if (sizes.hasLooseShape(argument.name))
      sizes.follow(argument.name, options.files.contains(argument.name)
                                      ? tensor.getShape()
                                      : ArrayRef(argument.shape));
  sizes.fillDefaults();

  for (auto [index, argument] : enumerate(entry.arguments)) {
    if (options.files.contains(argument.name))
      continue;
    SmallVector<int64_t> shape;
    for (auto [size, declared] : zip_equal(
             sizes.of(argument.name, argument.shape.size()), argument.shape))
      shape.push_back(declared != Argument::kDynamic
                          ? declared
                          : size->value_or(1) +
                                sizes.countExtraEntries(argument.name));
    // A gradient comes before its tensor, which may be in a file.
    if (StringRef source = argument.name; source.consume_back("_grad") &&
                                          sizes.hasLooseShape(source) &&
                                          options.files.contains(source))
      if (std::optional<size_t> given = findArgument(entry, source))
        shape = llvm::to_vector(tensors[*given].getShape());
    Result<Tensor> tensor = Tensor::create(shape, argument.type);
    if (!tensor)
      return invalid("'" + argument.name + "': " + tensor.error().message);
    if (argument.name == "scale")
      tensor->set(
          0, options.scale.value_or(1 / std::sqrt(sizes.depth.value_or(1))));
    else if (isRead(argument))
      drawContents(argument, *sizes.keyLength,
                   options.seed * entry.arguments.size() + index, *tensor);
    tensors[index] = std::move(*tensor);
  }
  if (Status status = setScalars(entry, options, tensors); !status)
    return status.error();
  if (sizes.written)
    return tensors;
  drawIndices(entry, options, tensors);
  if (Status status = Batch(entry, tensors).verify(); !status)
    return status.error();
  return tensors;
}
