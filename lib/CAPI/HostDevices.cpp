//===- HostDevices.cpp - Devices that run on the host ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Compiler.h"

#include "Device.h"

#include "fa/Emulator/Emulator.h"
#include "fa/Host/HostDriver.h"

using namespace fa_mlir;
using namespace fa_mlir::capi;

FaStatus faDeviceCreateHost(FaDevice **device) {
  if (!clearResult(device))
    return failOnNull(__func__);
  *device = new FaDevice{host::createDriver(), std::string(host::kTarget)};
  return FaStatusSuccess;
}

static FaStatus createEmulator(const char *target, emulator::Options options,
                               uint32_t processors, FaDevice **device) {
  if (processors != 0)
    options.processors = processors;
  auto driver = emulator::createDriver(target, options);
  if (!driver)
    return fail(driver.error());
  *device = new FaDevice{std::move(*driver), target};
  return FaStatusSuccess;
}

FaStatus faDeviceCreateEmulator(const char *target, uint64_t seed,
                                uint32_t processors, FaDevice **device) {
  if (!clearResult(device) || !target)
    return failOnNull(__func__);
  return createEmulator(target, {.seed = seed}, processors, device);
}

FaStatus faDeviceCreateEmulatorAllowingGlobalRaces(const char *target,
                                                   uint64_t seed,
                                                   uint32_t processors,
                                                   FaDevice **device) {
  if (!clearResult(device) || !target)
    return failOnNull(__func__);
  return createEmulator(target, {.seed = seed, .allowsGlobalRaces = true},
                        processors, device);
}
