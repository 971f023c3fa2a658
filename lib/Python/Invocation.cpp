//===- Invocation.cpp - One call of a dispatcher --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Invocation.h"

#include <algorithm>
#include <numeric>

using namespace fa_mlir::python;

static PyObject *getValue(const Operand &operand) { return operand.value; }

bool Invocation::bind(PyObject *stream) {
  if (!arguments.read(named, stream))
    return false;
  Object signature = arguments.makeSignature();
  if (!signature)
    return false;
  binding =
      Object::share(PyDict_GetItemWithError(table[Table::Bindings], signature));
  if (!binding) {
    // If an option cannot be hashed, the package says what is wrong with it.
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError))
      return false;
    PyErr_Clear();
    binding = call(table[Table::Bind], arguments.makeGiven());
    if (!binding || PyDict_SetItem(table[Table::Bindings], signature, binding))
      return false;
  }

  Record<Binding> fields(binding);
  if (fields[Binding::Check] != Py_None &&
      !call(fields[Binding::Check], arguments.makeGiven(), named))
    return false;
  executable = call(fields[Binding::Load]);
  if (!executable)
    return false;
  static PyObject *addressName = PyUnicode_InternFromString("address");
  Object address(PyObject_GetAttr(executable, addressName));
  if (address)
    handle = static_cast<FaExecutable *>(PyLong_AsVoidPtr(address));
  return handle;
}

/// Returns a dense array with no address, beside the first operand.
Operand Invocation::describe(Record<Result> result) const {
  std::span<const Operand> operands = arguments.operands;
  Operand operand = {operands.front(),
                     size_t(result.getInteger(Result::Position))};
  PyObject *sizes = result[Result::Sizes];
  FaArgument &argument = operand.argument;
  argument = {nullptr, uint32_t(result.getInteger(Result::Type)),
              uint32_t(PyTuple_Size(sizes))};
  for (uint32_t dim = 0; dim < argument.rank; ++dim) {
    PyObject *source = PyTuple_GetItem(sizes, dim);
    if (PyLong_CheckExact(source)) {
      argument.sizes[dim] = PyLong_AsLongLong(source);
      continue;
    }
    size_t position = PyLong_AsSize_t(PyTuple_GetItem(source, 0));
    argument.sizes[dim] =
        std::ranges::find(operands, position, &Operand::position)
            ->argument.sizes[PyLong_AsSize_t(PyTuple_GetItem(source, 1))];
  }

  bool isSwapped = result[Result::IsSwapped] == Py_True;
  if (isSwapped)
    operand.swapHeads();
  // PyTorch refuses sizes so large that this wraps.
  uint64_t stride = 1;
  for (uint32_t dim = argument.rank; dim-- > 0;) {
    argument.strides[dim] = static_cast<int64_t>(stride);
    stride *= std::max<int64_t>(argument.sizes[dim], 1);
  }
  if (isSwapped)
    operand.swapHeads();
  return operand;
}

bool Invocation::allocate(PyObject *name, Operand &operand) {
  const Operand &like = arguments.operands.front();
  if (arguments.isAtHome()) {
    operand.value = allocateTensor(operand);
    return operand.value;
  }
  const FaArgument &argument = operand.argument;
  if (!operand.setView(
          call(table[Table::Allocate], name, like.toPython(),
               makeIntegers(argument.sizes, argument.rank),
               makeIntegers(argument.strides, argument.rank),
               PyTuple_GetItem(library[Library::TypeNames], argument.type),
               arguments.stream)))
    return false;
  operand.value = Object::share(Record<View>(operand.view)[View::Owner]);
  return true;
}

/// Puts the results that are not given among the operands. If there are
/// `standIns`, each is instead an item of that tuple, and has no memory.
bool Invocation::addResults(PyObject *standIns) {
  std::pmr::vector<Operand> &operands = arguments.operands;
  PyObject *all = Record<Binding>(binding)[Binding::Results];
  for (Py_ssize_t i = 0, count = PyTuple_Size(all); i < count; ++i) {
    Record<Result> result(PyTuple_GetItem(all, i));
    size_t position = result.getInteger(Result::Position);
    auto place =
        std::ranges::lower_bound(operands, position, {}, &Operand::position);
    if (place == operands.end() || place->position != position) {
      Operand operand = describe(result);
      bool isSwapped = arguments.getForm(position).isSwapped;
      if (isSwapped)
        operand.swapHeads();
      if (standIns)
        operand.value = Object::share(PyTuple_GetItem(standIns, i));
      else if (!allocate(arguments.getParameter(position)[Parameter::Name],
                         operand))
        return false;
      if (isSwapped)
        operand.swapHeads();
      place = operands.insert(place, std::move(operand));
    }
    results.push_back(place->value);
  }
  return true;
}

bool Invocation::allocateWorkspace(uint64_t bytes) {
  if (bytes == 0)
    return true;
  Operand &workspace = arguments.workspace;
  static_cast<Array &>(workspace) = arguments.operands.front();
  workspace.argument = {
      nullptr, FaTypeU8, 1, {static_cast<int64_t>(bytes)}, {1}};
  static PyObject *name = PyUnicode_InternFromString("workspace");
  return allocate(name, workspace);
}

/// An allocation takes as long as reading all of a call's arguments, so one
/// serves for the workspace and for the results of `first` that have no memory.
bool Invocation::allocateWorkspaceWith(Invocation &first) {
  constexpr uint64_t kAlignment = 256;
  uint64_t end = plan.workspaceBytes;
  std::pmr::vector<uint64_t> offsets(&arguments.memory);
  for (PyObject *standIn : first.results) {
    const Operand &result =
        *std::ranges::find(first.arguments.operands, standIn, getValue);
    const int64_t *sizes = result.argument.sizes;
    offsets.push_back((end + kAlignment - 1) / kAlignment * kAlignment);
    end = offsets.back() + std::accumulate(sizes, sizes + result.argument.rank,
                                           getElementBytes(result),
                                           std::multiplies());
  }
  if (!allocateWorkspace(end))
    return false;
  FaArgument &workspace = arguments.workspace.argument;
  workspace.sizes[0] = static_cast<int64_t>(plan.workspaceBytes);
  for (Invocation *each : {&first, this})
    for (Operand &operand : each->arguments.operands)
      for (size_t i = 0; i < offsets.size(); ++i)
        if (operand.value == first.results[i])
          operand.argument.data =
              static_cast<char *>(workspace.data) + offsets[i];
  return true;
}

bool Invocation::serve(Library function) {
  entryArguments.clear();
  entryArguments.reserve(arguments.operands.size());
  for (Operand &operand : arguments.operands) {
    if (operand.isNumber())
      operand.argument.data = &operand.number;
    entryArguments.push_back(operand.argument);
  }
  const FaArgument &workspace = arguments.workspace.argument;
  FaCall request = {entryArguments.data(),
                    entryArguments.size(),
                    workspace.data,
                    static_cast<uint64_t>(workspace.sizes[0]),
                    PyLong_AsVoidPtr(arguments.stream),
                    maxProcessors};
  if (PyErr_Occurred())
    return false;
  void *address = PyLong_AsVoidPtr(library[function]);
  FaStatus status;
  if (function == Library::Select) {
    status = reinterpret_cast<decltype(&faExecutableSelectPlan)>(address)(
        handle, &request, &plan);
  } else {
    // It may compile a plan, wait for room on the stream, or run on the host.
    PyThreadState *thread = PyEval_SaveThread();
    status = reinterpret_cast<decltype(&faExecutableLaunch)>(address)(
        handle, &request, &plan);
    PyEval_RestoreThread(thread);
  }
  if (status != FaStatusSuccess)
    call(Record<Binding>(binding)[Binding::Fail], makeInteger(status),
         arguments.makeGiven());
  return status == FaStatusSuccess;
}

static Object pack(std::span<PyObject *const> arrays) {
  return generateTuple(arrays.size(),
                       [&](size_t i) { return Object::share(arrays[i]); });
}

bool Invocation::enqueue() {
  if (!serve(Library::Launch))
    return false;
  if (arguments.written.empty())
    return true;
  Object written = pack(arguments.written);
  if (arguments.areWrittenPlain)
    return noteWrites(written);
  return call(table[Table::NoteWrites], written);
}

Object Invocation::finish() {
  if (plan.warning &&
      !call(table[Table::Warn], Object(PyUnicode_FromString(plan.warning))))
    return {};
  if (results.size() > 1)
    return pack(results);
  return Object::share(results.empty() ? Py_None : results.front());
}

Object Invocation::launch(PyObject *stream) {
  if (!bind(stream) || !addResults(/*standIns=*/nullptr))
    return {};
  if (!arguments.workspace.value && table[Table::TakesWorkspace] == Py_True &&
      !(serve(Library::Select) && allocateWorkspace(plan.workspaceBytes)))
    return {};
  return enqueue() ? finish() : Object();
}

Object Invocation::launchAfter(Invocation &first, PyObject *names) {
  if (!first.bind(Py_None))
    return {};
  bool sharesMemory = first.arguments.isAtHome();
  if (!first.addResults(sharesMemory ? names : nullptr))
    return {};
  for (size_t i = 0; i < first.results.size(); ++i)
    if (PyDict_SetItem(named, PyTuple_GetItem(names, i), first.results[i]))
      return {};

  arguments.follow(first.arguments);
  if (!bind(Py_None) || !addResults(/*standIns=*/nullptr) ||
      !serve(Library::Select) ||
      !(sharesMemory ? allocateWorkspaceWith(first)
                     : allocateWorkspace(plan.workspaceBytes)))
    return {};
  return first.enqueue() && enqueue() && first.finish() ? finish() : Object();
}

Object Invocation::select() {
  if (!bind(makeInteger(0)) ||
      !addResults(Record<Binding>(binding)[Binding::Results]) ||
      !serve(Library::Select))
    return {};
  return makeTuple(Object(PyUnicode_FromString(plan.name)),
                   makeInteger(static_cast<int64_t>(plan.workspaceBytes)));
}
