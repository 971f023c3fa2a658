//===- Bench.cpp - Check and time kernels on one shape --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bench.h"

#include "fa/Harness/Inputs.h"

using namespace fa_mlir::harness;
using namespace fa_mlir::runtime;
using namespace llvm;
using fa_mlir::tuner::Bench;

constexpr Reference::Sample kSample = {.heads = 4, .rows = 12};

Status Bench::open() {
  Status status = device.open(entry.target, /*emulator=*/std::nullopt);
  if (status)
    return status;
  return fa_mlir::runtime::Error{status.error().kind,
                                 status.error().message +
                                     "; tuning needs the GPU that it is for"};
}

Status Bench::prepare(const Bundle &bundle, Description &description) {
  Result<Values> values = device.upload(entry, tensors);
  auto executable = values ? Executable::create(bundle, entry, *device.driver)
                           : values.error();
  // The reference takes for granted what the entry requires of its arguments.
  Result<Selection> selection =
      executable ? (*executable)->select({.arguments = *values})
                 : executable.error();
  Result<Reference> computed =
      selection ? Reference::compute(description, entry, tensors, kSample)
                : selection.error();
  if (!computed)
    return computed.error();
  reference = std::move(*computed);
  checked = *values;

  // Calls go round copies of Q, K and V, so that none finds them in a cache.
  constexpr size_t kPastCaches = size_t{320} << 20, kMaxCopies = 64;
  ArrayRef<Tensor> inputs = ArrayRef(tensors).take_front(3);
  size_t bytes = sum_of(map_range(
      inputs, [](const Tensor &input) { return input.getBytes().size(); }));
  copies.assign(std::min(divideCeil(kPastCaches, bytes), kMaxCopies), *values);
  for (Values &copy : drop_begin(copies)) {
    for (auto [input, value] : zip(inputs, copy)) {
      Result<void *> address = device.upload(input);
      if (!address)
        return address.error();
      value.data = *address;
    }
  }
  return isBackward(entry) ? prepareGradients(description) : Status();
}

/// A key's gradient sums over all queries, which is too much for the reference.
/// So the call that is checked has a dO that is 0 outside the sample. Timed
/// calls keep all of theirs, since a GPU runs faster on zeros.
Status Bench::prepareGradients(Description &description) {
  if (Accuracy saved = reference.measure(entry, tensors); !saved.holds())
    return invalid("the forward pass is outside the accuracy rule: " +
                   saved.describe());
  reference.write(entry, tensors);
  GradientReference::keepSample(entry, tensors, kSample);
  for (StringRef name : {"out", "lse", "out_grad", "lse_grad"}) {
    std::optional<size_t> index = findArgument(entry, name);
    if (!index)
      continue;
    Result<void *> address = device.upload(tensors[*index]);
    if (!address)
      return address.error();
    checked[*index].data = *address;
  }
  auto computed =
      GradientReference::compute(description, entry, tensors, kSample);
  if (!computed)
    return computed.error();
  gradients = std::move(*computed);
  return {};
}

std::string Bench::findFault() const {
  if (!gradients) {
    Accuracy accuracy = reference.measure(entry, tensors);
    return accuracy.holds()
               ? ""
               : "outside the accuracy rule: " + accuracy.describe();
  }
  for (const auto &[name, accuracy] : gradients->measure(entry, tensors))
    if (!accuracy.holds())
      return name +
             " is outside the accuracy rule: " + accuracy.describeErrors();
  return "";
}

Result<std::vector<Call>> Bench::getCalls(Executable &executable) {
  Result<Selection> selection = executable.select(getCall());
  if (!selection)
    return selection.error();
  if (selection->workspaceBytes > workspaceBytes) {
    auto memory = device.gpu->allocate(selection->workspaceBytes);
    if (!memory)
      return memory.error();
    workspace = std::move(*memory);
    workspaceBytes = selection->workspaceBytes;
  }
  std::vector<Call> calls;
  for (const Values &values : copies)
    calls.push_back({values, workspace.get(), workspaceBytes});
  return calls;
}

Result<std::string> Bench::check(Executable &executable) {
  Result<std::vector<Call>> calls = getCalls(executable);
  if (!calls)
    return calls.error();
  // What the last kernel wrote must not pass for this one's work.
  for (auto [argument, tensor, value] :
       zip_equal(entry.arguments, tensors, checked)) {
    if (argument.kind != fa_mlir::runtime::Argument::Kind::Output)
      continue;
    fill(tensor.getBytes(), '\xff');
    if (Status status = device.refresh(tensor, value.data); !status)
      return status.error();
  }
  Result<Selection> launched =
      executable.launch({checked, workspace.get(), workspaceBytes});
  if (Status status = launched ? device.downloadOutputs(entry, tensors, checked)
                               : launched.error();
      !status)
    return status.error();
  return findFault();
}

Result<double> Bench::time(Executable &executable) {
  constexpr double kSeconds = 2e-3, kMaxCalls = 200;
  Result<std::vector<Call>> calls = getCalls(executable);
  Result<double> seconds =
      calls ? device.time(executable, calls->back(), 1) : calls.error();
  if (seconds && *seconds < kSeconds)
    seconds = device.time(
        executable, *calls,
        static_cast<size_t>(std::min(1 + kSeconds / *seconds, kMaxCalls)));
  if (!seconds)
    return seconds;
  return *seconds * 1e6;
}
