//===- Inputs.cpp - The arguments of a run --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Inputs.h"

#include "Npy.h"

#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace fa_mlir::run;
using namespace llvm;
using fa_mlir::runtime::Argument;
using fa_mlir::runtime::Entry;

namespace {
/// The sizes of a problem, each of which several arguments share.
struct Sizes {
  using Size = std::optional<int64_t>;

  /// Returns the size of each dimension of the argument called `name`.
  SmallVector<Size *> of(StringRef name) {
    return StringSwitch<SmallVector<Size *>>(name)
        .Case("q", {&batch, &queryLength, &heads, &depth})
        .Case("k", {&batch, &keyLength, &keyHeads, &depth})
        .Case("v", {&batch, &keyLength, &keyHeads, &valueDepth})
        .Case("out", {&batch, &queryLength, &heads, &valueDepth})
        .Case("lse", {&batch, &heads, &queryLength})
        .Default({});
  }

  /// Takes on the static sizes of `shape`, which is that of `name`.
  Status unify(StringRef name, ArrayRef<int64_t> shape) {
    SmallVector<Size *> sizes = of(name);
    if (sizes.size() != shape.size())
      return invalid("'" + name + "' has rank " + Twine(shape.size()) +
                     ", not " + Twine(sizes.size()));
    for (auto [dim, size, given] : enumerate(sizes, shape)) {
      if (given == Argument::kDynamic)
        continue;
      if (size->value_or(given) != given)
        return invalid("dimension " + Twine(dim) + " of '" + name + "' is " +
                       Twine(given) + ", but the options or another argument " +
                       "make it " + Twine(size->value_or(given)));
      *size = given;
    }
    return {};
  }

  /// The lengths are past one tile, and end inside the next.
  void fillDefaults() {
    batch = batch.value_or(2);
    queryLength = queryLength.value_or(keyLength.value_or(200));
    keyLength = keyLength.value_or(*queryLength);
    keyHeads = keyHeads.value_or(heads.value_or(2));
    heads = heads.value_or(2 * *keyHeads);
  }

  Size batch, queryLength, keyLength, heads, keyHeads, depth, valueDepth;
};
} // namespace

std::optional<size_t> fa_mlir::run::findArgument(const Entry &entry,
                                                 StringRef name) {
  for (auto [index, argument] : enumerate(entry.arguments))
    if (argument.name == name)
      return index;
  return std::nullopt;
}

Result<Tensors> fa_mlir::run::makeArguments(const Entry &entry,
                                            const InputOptions &options) {
  if (options.scale && !findArgument(entry, "scale"))
    return invalid("--scale is given, but '" + entry.name + "' takes no scale");
  Sizes sizes = {options.batch, options.queryLength, options.keyLength,
                 options.heads, options.keyHeads};
  for (const Argument &argument : entry.arguments)
    if (Status status = sizes.unify(argument.name, argument.shape); !status)
      return status.error();

  Tensors tensors(entry.arguments.size());
  for (const auto &[name, path] : options.files) {
    std::optional<size_t> index = findArgument(entry, name);
    if (!index || entry.arguments[*index].kind != Argument::Kind::Input)
      return invalid("'" + entry.name + "' has no input '" + name + "'");
    Result<Tensor> tensor = readNpy(path);
    if (!tensor)
      return tensor.error();
    if (Status status = sizes.unify(name, tensor->getShape()); !status)
      return invalid(path + ": " + status.error().message);
    tensors[*index] = std::move(*tensor);
  }
  sizes.fillDefaults();

  for (auto [index, argument] : enumerate(entry.arguments)) {
    if (options.files.contains(argument.name))
      continue;
    SmallVector<int64_t> shape;
    for (const Sizes::Size *size : sizes.of(argument.name))
      shape.push_back(size->value_or(1));
    Result<Tensor> tensor = Tensor::create(shape, argument.type);
    if (!tensor)
      return invalid("'" + argument.name + "': " + tensor.error().message);
    if (argument.kind == Argument::Kind::Input)
      tensor->randomize(options.seed * entry.arguments.size() + index);
    else if (argument.kind == Argument::Kind::Scalar)
      tensor->set(
          0, options.scale.value_or(1 / std::sqrt(sizes.depth.value_or(1))));
    tensors[index] = std::move(*tensor);
  }
  return tensors;
}
