//===- Arguments.cpp - What a call is given -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arguments.h"

#include <algorithm>
#include <cfloat>
#include <cstdlib>
#include <cstring>

using namespace fa_mlir::python;

/// Room for most calls.
constexpr size_t kUsualOperands = 16, kUsualNumbers = 96;

bool Arguments::read(PyObject *named, PyObject *givenStream) {
  // Null stands for a parameter that is left out.
  std::pmr::vector<PyObject *> values(PyTuple_Size(table[Table::Parameters]),
                                      &memory);
  std::fill_n(values.begin(), table.getInteger(Table::Required), Py_None);
  PyObject *positions = table[Table::Positions], *name, *value;
  for (Py_ssize_t next = 0; PyDict_Next(named, &next, &name, &value);) {
    PyObject *position = PyDict_GetItemWithError(positions, name);
    if (!position) {
      PyErr_Format(PyExc_TypeError, "there is no argument called %R", name);
      return false;
    }
    if (value != Py_None)
      values[PyLong_AsSize_t(position)] = value;
  }

  operands.reserve(kUsualOperands);
  numbers.reserve(kUsualNumbers);
  if (!findStream(values.front(), givenStream))
    return false;
  for (size_t position = 0; position < values.size(); ++position)
    if (values[position] && !readArgument(position, values[position]))
      return false;
  sign(UINT32_MAX);
  if (const char *text = std::getenv(PyBytes_AsString(table[Table::Variable])))
    numbers.insert(numbers.end(), text, text + std::strlen(text));
  return true;
}

bool Arguments::findStream(PyObject *first, PyObject *givenStream) {
  if (earlier) {
    stream = Object::share(earlier->stream);
    isCurrent = earlier->isCurrent;
    return true;
  }
  Array array;
  bool isPlain = tensors.readPlain(first, array);
  if (isPlain)
    stream = getCurrentStream(array);
  else if (!isPlainOnly)
    stream = call(table[Table::FindStream], Py_None, first);
  if (!stream)
    return false;
  if (givenStream == Py_None ||
      PyObject_RichCompareBool(stream, givenStream, Py_EQ) == 1)
    isCurrent = isPlain && isOnCurrentDevice(array);
  else
    stream = Object::share(givenStream);
  return true;
}

Object Arguments::askPackage(size_t position, PyObject *value) const {
  Record<Parameter> parameter = getParameter(position);
  return call(parameter[Parameter::Read], parameter[Parameter::Name], value,
              stream);
}

bool Arguments::readArgument(size_t position, PyObject *value) {
  Kind kind = forms[position].kind;
  if (kind == Kind::Hint)
    return askPackage(position, value);
  sign(position);
  if (kind == Kind::Function)
    return readFunction(position, value);
  if (kind == Kind::Option) {
    if (isPlainOnly && !PyLong_CheckExact(value))
      return false;
    signObject(value);
  } else if (kind == Kind::Flag) {
    int truth = PyObject_IsTrue(value);
    if (truth < 0)
      return false;
    sign(truth != 0);
    value = truth ? Py_True : Py_False;
  } else {
    return readOperand(position, value);
  }
  settings.push_back({position, kind, Object::share(value)});
  return true;
}

/// Takes what the package has found to fit 32 bits. Returns false, with no
/// exception, for an array.
static bool readNumber(PyObject *value, Operand &operand) {
  if (PyLong_Check(value))
    operand.setNumber(static_cast<int32_t>(PyLong_AsLong(value)));
  else if (PyFloat_Check(value))
    operand.setNumber(PyFloat_AsDouble(value));
  else
    return false;
  return true;
}

/// Returns false, with no exception, for what the package has to read.
bool Arguments::readPlain(Kind kind, PyObject *value, Operand &operand) {
  if (kind == Kind::IntegerOrInput && PyLong_CheckExact(value)) {
    int overflow = 0;
    long integer = PyLong_AsLongAndOverflow(value, &overflow);
    operand.setNumber(static_cast<int32_t>(integer));
    return !overflow && std::in_range<int32_t>(integer);
  }
  if (PyFloat_CheckExact(value) || PyLong_CheckExact(value)) {
    if (kind != Kind::Number && kind != Kind::NumberOrInput)
      return false;
    double real = PyFloat_AsDouble(value);
    if (PyErr_Occurred()) {
      PyErr_Clear();
      return false;
    }
    operand.setNumber(real);
    return real >= PyFloat_AsDouble(
                       getParameter(operand.position)[Parameter::Least]) &&
           real <= FLT_MAX;
  }
  operand.value = Object::share(value);
  return kind != Kind::Number &&
         (readEarlier(value, operand) || tensors.readValues(value, operand)) &&
         (kind != Kind::Workspace || operand.isContiguousInLastDimension());
}

bool Arguments::readEarlier(PyObject *value, Array &array) const {
  if (!earlier)
    return false;
  for (const Operand &operand : earlier->operands) {
    if (operand.value == value && !operand.view && !operand.isReshaped) {
      array = operand;
      return true;
    }
  }
  return false;
}

bool Arguments::readOperand(size_t position, PyObject *value) {
  auto [kind, staticSizes, isSwapped] = forms[position];
  Operand &operand =
      kind == Kind::Workspace ? workspace : operands.emplace_back();
  operand.position = position;
  bool isPlain = readPlain(kind, value, operand);
  if (isPlainOnly && !(isPlain && operand.isContiguousInLastDimension()))
    return false;
  if (!isPlain) {
    Object meaning = askPackage(position, value);
    if (!meaning)
      return false;
    operand.value = {};
    if (!readNumber(meaning, operand)) {
      operand.value = Object::share(value);
      if (!operand.setView(std::move(meaning)))
        return false;
    }
  }

  FaArgument &argument = operand.argument;
  if (kind == Kind::NumberOrInput && argument.rank == 1 &&
      argument.sizes[0] == 1) {
    argument.rank = 0;
    operand.isReshaped = true;
  }
  if (isSwapped)
    operand.swapHeads();
  if (kind == Kind::Output) {
    written.push_back(value);
    areWrittenPlain &= !operand.view;
  }
  signOperand(operand, staticSizes);
  return true;
}

bool Arguments::readFunction(size_t position, PyObject *value) {
  Object function = askPackage(position, value);
  if (!function)
    return false;
  Record<Traced> traced(function);
  settings.push_back({position, Kind::Function, std::move(function)});
  // The region keeps its key alive.
  static PyObject *keyName = PyUnicode_InternFromString("key");
  Object key(PyObject_GetAttr(traced[Traced::Region], keyName));
  if (!key)
    return false;
  signObject(key);
  PyObject *captures = traced[Traced::Captures];
  for (Py_ssize_t i = 0, count = PyTuple_Size(captures); i < count; ++i)
    if (!readCapture(position, Record<Captured>(PyTuple_GetItem(captures, i))))
      return false;
  return true;
}

bool Arguments::readCapture(size_t position, Record<Captured> captured) {
  Operand &operand = operands.emplace_back();
  operand.position = position;
  PyObject *value = captured[Captured::Value];
  if (!readNumber(value, operand)) {
    operand.value = Object::share(value);
    signObject(captured[Captured::Role]);
    // No function reads FP8, so the package copies it.
    if ((!tensors.readValues(value, operand) ||
         operand.argument.type == FaTypeF8E4M3) &&
        !operand.setView(call(table[Table::ViewCaptured],
                              captured[Captured::Name], value, stream)))
      return false;
  }
  signOperand(operand, /*staticSizes=*/0);
  return true;
}

void Arguments::signObject(PyObject *object) {
  // Python takes 2 and 2.0 to be equal, but an option may not.
  signWide(reinterpret_cast<uintptr_t>(Py_TYPE(object)));
  objects.push_back(object);
}

void Arguments::signOperand(const Operand &operand, uint32_t staticSizes) {
  const FaArgument &argument = operand.argument;
  sign(argument.rank << 24 | argument.type << 16 | operand.runtime << 8 |
       operand.isNumber());
  sign(operand.ordinal);
  if (argument.rank > FA_MAX_RANK)
    return;
  for (uint32_t dim = argument.rank - std::min(staticSizes, argument.rank);
       dim < argument.rank; ++dim)
    signWide(argument.sizes[dim]);
}

Object Arguments::makeSignature() const {
  return generateTuple(1 + objects.size(), [&](size_t i) {
    return i ? Object::share(objects[i - 1])
             : Object(PyBytes_FromStringAndSize(
                   reinterpret_cast<const char *>(numbers.data()),
                   std::span(numbers).size_bytes()));
  });
}

Object Arguments::makeGiven() const {
  Object given(PyDict_New());
  auto add = [&](size_t position, PyObject *value) {
    return given && value &&
           PyDict_SetItem(given, getParameter(position)[Parameter::Name],
                          value) == 0;
  };
  for (const Operand &operand : operands)
    if (forms[operand.position].kind != Kind::Function &&
        !add(operand.position, operand.toPython()))
      return {};
  // One that was allocated for the call has no position.
  if (workspace.value && forms[workspace.position].kind == Kind::Workspace &&
      !add(workspace.position, workspace.toPython()))
    return {};

  for (const auto &[position, kind, value] : settings) {
    Object entry = Object::share(value);
    if (kind == Kind::Function) {
      auto captures =
          std::ranges::equal_range(operands, position, {}, &Operand::position);
      entry = makeTuple(value, generateTuple(captures.size(), [&](size_t i) {
                          return captures[i].toPython();
                        }));
    }
    if (!add(position, entry))
      return {};
  }
  return given;
}
