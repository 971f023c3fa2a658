//===- Torch.cpp - Reads and allocates PyTorch's tensors ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Torch.h"

#include <algorithm>

using namespace fa_mlir::python;

namespace {
// From dlpack.h, version 1.3.

struct DLTensor {
  void *data;
  int32_t deviceType, deviceId, rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byteOffset;
};

struct DLPackExchangeAPI {
  uint32_t majorVersion, minorVersion;
  void *previous, *allocate, *exportManaged, *importManaged;
  int (*borrow)(void *object, DLTensor *tensor);
};

enum DLDeviceType : uint8_t { DLHost = 1, DLCUDA = 2, DLROCm = 10 };

constexpr struct DLType {
  uint8_t code, bits;
  FaType type;
} kTypes[] = {{4, 16, FaTypeBF16}, {2, 16, FaTypeF16}, {2, 32, FaTypeF32},
              {0, 32, FaTypeI32},  {0, 64, FaTypeI64}, {1, 32, FaTypeU32},
              {1, 64, FaTypeU64},  {6, 8, FaTypeBool}, {10, 8, FaTypeF8E4M3},
              {0, 8, FaTypeI8},    {1, 8, FaTypeU8},   {0, 16, FaTypeI16}};
} // namespace

static Record<Torch> torch;
static const DLPackExchangeAPI *exchange;
static PyObject *requiresGrad, *isNegated, *storageOffset, *currentLevel;

void fa_mlir::python::forgetTorch() { exchange = nullptr; }

/// Returns false, with no exception, until PyTorch has been imported.
static bool findTorch(PyObject *value) {
  if (exchange)
    return true;
  if (!PyObject_HasAttrString(reinterpret_cast<PyObject *>(Py_TYPE(value)),
                              "__dlpack_c_exchange_api__"))
    return false;
  Object found = call(library[Library::FindTorch], value);
  if (!found || found == Py_None)
    return false;
  torch = Record<Torch>(found.release());
  requiresGrad = PyUnicode_InternFromString("requires_grad");
  currentLevel = PyUnicode_InternFromString("_current_level");
  isNegated = PyObject_GetAttrString(torch[Torch::Tensor], "is_neg");
  storageOffset =
      PyObject_GetAttrString(torch[Torch::Tensor], "storage_offset");
  exchange = static_cast<const DLPackExchangeAPI *>(
      PyCapsule_GetPointer(torch[Torch::Exchange], "dlpack_exchange_api"));
  return exchange;
}

/// Drops any exception: the package meets it again as it reads the array. That
/// is not true of a signal's, so the readers keep out of Python's interpreter.
static bool decline() {
  PyErr_Clear();
  return false;
}

/// Returns whether PyTorch is to see each operation, or fails to say.
static bool isWatched() {
  PyObject *watchers = torch[Torch::Watchers];
  for (Py_ssize_t i = PyTuple_Size(watchers); i-- > 0;) {
    Object answer(PyObject_CallNoArgs(PyTuple_GetItem(watchers, i)));
    if (!answer || PyObject_IsTrue(answer))
      return true;
  }
  Object level(PyObject_GetAttr(torch[Torch::ForwardMode], currentLevel));
  return !level || PyLong_AsLong(level) >= 0;
}

bool TensorReader::readPlain(PyObject *value, Array &array) {
  if (!findTorch(value))
    return decline();
  auto *type = reinterpret_cast<PyObject *>(Py_TYPE(value));
  if (type != torch[Torch::Tensor] && type != torch[Torch::Parameter])
    return false;
  if (mode == Mode::Unknown)
    mode = isWatched()                                     ? Mode::Watched
           : call(torch[Torch::IsGradEnabled]) != Py_False ? Mode::Gradients
                                                           : Mode::NoGradients;
  if (mode == Mode::Watched ||
      (mode == Mode::Gradients &&
       Object(PyObject_GetAttr(value, requiresGrad)) != Py_False))
    return decline();

  // This fails for a tensor that has no storage or no strides.
  DLTensor tensor;
  if (exchange->borrow(value, &tensor) != 0)
    return decline();
  const DLType *element = std::ranges::find_if(kTypes, [&](DLType each) {
    return each.code == tensor.code && each.bits == tensor.bits;
  });
  bool isOnGpu = tensor.deviceType == DLCUDA || tensor.deviceType == DLROCm;
  if (element == std::end(kTypes) || tensor.lanes != 1 ||
      tensor.rank > FA_MAX_RANK || !(isOnGpu || tensor.deviceType == DLHost))
    return false;

  array = {{static_cast<char *>(tensor.data) + tensor.byteOffset, element->type,
            static_cast<uint32_t>(tensor.rank)}};
  std::copy_n(tensor.shape, tensor.rank, array.argument.sizes);
  std::copy_n(tensor.strides, tensor.rank, array.argument.strides);
  if (isOnGpu) {
    array.runtime = tensor.deviceType == DLCUDA ? 'C' : 'H';
    array.ordinal = tensor.deviceId;
  }
  return true;
}

bool TensorReader::readValues(PyObject *value, Array &array) {
  if (!readPlain(value, array))
    return false;
  if (call(isNegated, value) != Py_False)
    return decline();
  // The storage of PyTorch's tensor of zeros is at the address 0. Memory mostly
  // lies farther from there than any offset reaches, which spares asking.
  constexpr int64_t kBeyondOffsets = int64_t{1} << 46;
  const FaArgument &argument = array.argument;
  auto address = reinterpret_cast<int64_t>(argument.data);
  if (address >= kBeyondOffsets ||
      std::count(argument.sizes, argument.sizes + argument.rank, 0))
    return true;
  Object offset = call(storageOffset, value);
  if (!offset)
    return decline();
  return address != PyLong_AsLongLong(offset) * getElementBytes(array);
}

Object fa_mlir::python::getGpu(const Array &like) {
  return like.runtime ? call(torch[Torch::Gpu], makeInteger(like.ordinal))
                      : Object::share(Py_None);
}

Object fa_mlir::python::getCurrentStream(const Array &like) {
  return like.runtime
             ? call(torch[Torch::CurrentStream], makeInteger(like.ordinal))
             : makeInteger(0);
}

bool fa_mlir::python::isOnCurrentDevice(const Array &like) {
  if (!like.runtime)
    return true;
  Object ordinal = call(torch[Torch::CurrentGpu]);
  return ordinal ? PyLong_AsLong(ordinal) == like.ordinal : decline();
}

int64_t fa_mlir::python::getElementBytes(const Array &array) {
  const DLType *element =
      std::ranges::find(kTypes, array.argument.type, &DLType::type);
  return element->bits / 8;
}

bool fa_mlir::python::noteWrites(PyObject *tensors) {
  return call(torch[Torch::IncrementVersions], tensors);
}

Object fa_mlir::python::allocateTensor(Array &array) {
  FaArgument &argument = array.argument;
  Object result =
      call(torch[array.runtime ? Torch::EmptyOnGpu : Torch::EmptyOnHost],
           makeIntegers(argument.sizes, argument.rank),
           makeIntegers(argument.strides, argument.rank),
           PyTuple_GetItem(torch[Torch::Types], argument.type));
  DLTensor tensor;
  if (!result || exchange->borrow(result, &tensor) != 0)
    return {};
  argument.data = static_cast<char *>(tensor.data) + tensor.byteOffset;
  return result;
}
