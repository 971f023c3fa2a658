//===- GPUDriver.cpp - What the drivers of all GPUs share -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/GPUDriver.h"

#include "Errors.h"
#include "VendorLibrary.h"

#include <future>

using namespace fa_mlir::runtime;

Status GPUDriver::checkTarget(std::string_view wanted) const {
  if (wanted != target)
    return unsupported("the kernel was compiled for ", wanted, ", but ", name,
                       " is ", target);
  return {};
}

Result<double>
vendor::Library::time(const std::function<Status()> &enqueue) const {
  Event start = nullptr, stop = nullptr;
  auto record = [&](Event &event) {
    Code result = createEvent(&event, 0);
    return check(result ? result : recordEvent(event, nullptr),
                 "record an event");
  };

  // The stream is held up until all is enqueued, or else the host would set the
  // pace of short kernels. A full queue holds up the host, hence the timeout.
  std::promise<void> enqueued;
  auto hold = [](void *gate) {
    std::unique_ptr<std::future<void>>(static_cast<std::future<void> *>(gate))
        ->wait_for(std::chrono::milliseconds(50));
  };
  auto *gate = new std::future<void>(enqueued.get_future());
  if (!launchHostFunction ||
      launchHostFunction(nullptr, hold, gate) != kSuccess)
    delete gate;

  float milliseconds = 0;
  Status status = record(start);
  if (status)
    status = enqueue();
  if (status)
    status = record(stop);
  enqueued.set_value();
  if (status)
    status = check(waitForEvent(stop), "finish the GPU's work");
  if (status)
    status = check(getElapsedTime(&milliseconds, start, stop), "read a timer");
  for (Event event : {start, stop})
    if (event)
      destroyEvent(event);
  if (!status)
    return status.error();
  return milliseconds / 1e3;
}
