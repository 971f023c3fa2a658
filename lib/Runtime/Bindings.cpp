//===- Bindings.cpp - What formulas know about a call ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bindings.h"

#include "Errors.h"

#include "fa/Runtime/ElementType.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

using namespace fa_mlir::runtime;

bool fa_mlir::runtime::isEmpty(const ArgumentValue &value) {
  return std::ranges::count(std::span(value.sizes).first(value.rank), 0) != 0;
}

std::array<int64_t, kTraitNames.size()>
fa_mlir::runtime::getTraitValues(const Driver &driver) {
  auto [subgroupSize, sharedBytes, matrixF16, matrixBF16, openMatrices] =
      driver.getTraits();
  return {subgroupSize, sharedBytes, matrixF16, matrixBF16, openMatrices};
}

// The names are declared in the order in which `bind` appends their values.
Result<Scope> fa_mlir::runtime::buildScope(const Entry &entry) {
  if (entry.arguments.size() > Call::kMaxArguments)
    return badBundle("it has ", entry.arguments.size(),
                     " arguments, but the limit is ", Call::kMaxArguments);
  Scope scope;
  auto declare = [&](const auto &...pieces) {
    scope.emplace(concat(pieces...), scope.size());
  };
  for (std::string_view name : kTraitNames)
    declare(name);
  declare("device.processors");
  declare("device.cluster_size");
  declare("device.max_blocks");
  declare("workspace.address");

  std::set<std::string_view> names = {"device", "workspace"};
  for (const auto &[name, kind, type, shape, strided] : entry.arguments) {
    if (!names.insert(name).second)
      return badBundle("the argument name '", name, "' is already taken");
    bool isScalar = kind == Argument::Kind::Scalar;
    size_t maxRank = isScalar ? 0 : ArgumentValue::kMaxRank;
    if (shape.size() > maxRank)
      return badBundle("'", name, "' has rank ", shape.size(),
                       ", but the limit is ", maxRank);
    if (isScalar && type == ElementType::F32) {
      declare(name, ".finite");
      declare(name, ".positive");
      declare(name, ".fraction");
    }
    if (isScalar)
      continue;
    declare(name, ".address");
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      declare(name, ".size", dim);
      declare(name, ".stride", dim);
    }
  }
  return scope;
}

static Status checkTypeAndShape(const Argument &argument,
                                const ArgumentValue &value) {
  if (value.type != argument.type)
    return invalidArgument("'", argument.name, "' has type ",
                           getTypeName(value.type), ", but the kernel takes ",
                           getTypeName(argument.type));
  if (value.rank != argument.shape.size())
    return invalidArgument("'", argument.name, "' has rank ", value.rank,
                           ", but the kernel takes rank ",
                           argument.shape.size());
  for (unsigned dim = 0; dim < value.rank; ++dim) {
    int64_t size = value.sizes[dim], expected = argument.shape[dim];
    if (size < 0)
      return invalidArgument("'", argument.name, "' has the negative size ",
                             size, " in dimension ", dim);
    if (expected != Argument::kDynamic && size != expected)
      return invalidArgument("'", argument.name, "' has size ", size,
                             " in dimension ", dim, ", but the kernel takes ",
                             expected);
  }
  return {};
}

Status Bindings::bindTensor(const Argument &argument,
                            const ArgumentValue &value) {
  bool empty = isEmpty(value);
  bool writable = argument.kind == Argument::Kind::Output;
  int64_t elementBytes = getTypeBytes(value.type);
  auto address = reinterpret_cast<int64_t>(value.data);
  if (!empty && address % elementBytes != 0)
    return invalidArgument("'", argument.name, "' is not aligned to its ",
                           elementBytes, "-byte elements");
  values[numValues++] = address;

  // The addresses of the lowest and the highest element.
  int64_t low = address, high = address;
  for (unsigned dim = 0; dim < value.rank; ++dim) {
    bool contiguous = !argument.strided && dim + 1 == value.rank;
    int64_t size = value.sizes[dim], stride = value.strides[dim];
    // Frameworks leave any value in a stride that is never stepped along, and
    // it must not decide a guard.
    if (size <= 1 || empty)
      stride = contiguous ? 1 : 0;
    else if (contiguous && stride != 1)
      return invalidArgument("'", argument.name, "' has stride ", stride,
                             " in its last dimension, which must be "
                             "contiguous");
    else if (writable && stride == 0)
      return invalidArgument("'", argument.name, "' is written, but has ",
                             "stride 0 in dimension ", dim);
    values[numValues++] = size;
    values[numValues++] = stride;

    int64_t extent = 0;
    int64_t &bound = stride < 0 ? low : high;
    if (__builtin_mul_overflow(size - 1, stride, &extent) ||
        __builtin_mul_overflow(extent, elementBytes, &extent) ||
        __builtin_add_overflow(bound, extent, &bound))
      return invalidArgument("'", argument.name,
                             "' spans more than the address space");
  }
  if (!empty)
    memory[numRanges++] = {
        uint64_t(low), uint64_t(high) - uint64_t(low) + elementBytes, writable};
  return {};
}

void Bindings::bindFloat(const void *data) {
  float number = 1;
  if (data)
    std::memcpy(&number, data, sizeof(number));
  values[numValues++] = std::isfinite(number);
  values[numValues++] = number >= std::numeric_limits<float>::min();
  values[numValues++] = number >= 0 && number <= 1;
}

Status Bindings::bind(const Entry &entry, const Call &call,
                      const Driver &driver, bool readsScalars) {
  if (call.arguments.size() != entry.arguments.size()) {
    std::string names;
    for (const Argument &argument : entry.arguments)
      names += concat(names.empty() ? "" : ", ", argument.name);
    return invalidArgument("'", entry.name, "' takes ", entry.arguments.size(),
                           " arguments (", names, "), but got ",
                           call.arguments.size());
  }

  for (int64_t value : getTraitValues(driver))
    values[numValues++] = value;
  unsigned processors = driver.getProcessorCount();
  auto workspace = reinterpret_cast<int64_t>(call.workspace);
  values[numValues++] = call.maxProcessors
                            ? std::min(call.maxProcessors, processors)
                            : processors;
  int64_t maxBlocks = getMaxBlocks(call, driver);
  values[numValues++] =
      std::min<int64_t>(driver.getMaxClusterSize(), maxBlocks);
  values[numValues++] = maxBlocks;
  values[numValues++] = workspace;
  if (workspace && call.workspaceBytes)
    memory[numRanges++] = {uint64_t(workspace), call.workspaceBytes, true};

  for (size_t i = 0; i < call.arguments.size(); ++i) {
    const Argument &argument = entry.arguments[i];
    Status status = checkTypeAndShape(argument, call.arguments[i]);
    if (status && argument.kind != Argument::Kind::Scalar)
      status = bindTensor(argument, call.arguments[i]);
    else if (status && argument.type == ElementType::F32)
      bindFloat(readsScalars ? call.arguments[i].data : nullptr);
    if (!status)
      return status;
  }
  return {};
}
