//===- Arguments.h - What a call is given ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_PYTHON_ARGUMENTS_H
#define FA_PYTHON_ARGUMENTS_H

#include "Operand.h"

#include <memory_resource>
#include <vector>

namespace fa_mlir::python {

/// Reads a call's arguments as the parameters of its table say, and finds its
/// *signature*: all that may decide which kernel it runs.
class Arguments {
  /// Room for the lists of most calls, which `malloc` would take long to find.
  std::byte buffer[8192];

public:
  explicit Arguments(PyObject *table) : table(table) {}

  /// Takes a dict, and the handle of a stream or `None` for the current one.
  /// Sets no exception if it fails because the table takes only plain values.
  bool read(PyObject *named, PyObject *givenStream);

  /// Makes `read` take the stream of `other`, and the arrays that it has read.
  void follow(const Arguments &other) {
    earlier = &other;
    tensors = other.tensors;
  }

  /// Returns a hashable object.
  Object makeSignature() const;
  /// Returns the dict that `Given` describes in _dispatch.py.
  Object makeGiven() const;

  Record<Parameter> getParameter(size_t position) const {
    return Record<Parameter>(
        PyTuple_GetItem(table[Table::Parameters], position));
  }

  const Form &getForm(size_t position) const { return forms[position]; }

  /// Returns whether the call runs on PyTorch's current device and stream, so
  /// that allocating for it needs nothing of the package.
  bool isAtHome() const { return isCurrent && !operands.front().view; }

  const Record<Table> table;
  std::pmr::monotonic_buffer_resource memory{buffer, sizeof(buffer)};
  /// In the order of the parameters. The first says where the call runs.
  std::pmr::vector<Operand> operands{&memory};
  /// The arrays that are given to be written.
  std::pmr::vector<PyObject *> written{&memory};
  bool areWrittenPlain = true;
  /// Its `value` is null unless one is given.
  Operand workspace = {};
  Object stream;

private:
  bool findStream(PyObject *first, PyObject *givenStream);
  /// Returns what the parameter's `read` makes of `value`.
  Object askPackage(size_t position, PyObject *value) const;
  bool readArgument(size_t position, PyObject *value);
  bool readOperand(size_t position, PyObject *value);
  bool readPlain(Kind kind, PyObject *value, Operand &operand);
  bool readEarlier(PyObject *value, Array &array) const;
  bool readFunction(size_t position, PyObject *value);
  bool readCapture(size_t position, Record<Captured> captured);

  void sign(uint32_t number) { numbers.push_back(number); }
  void signWide(uint64_t number) {
    sign(number);
    sign(number >> 32);
  }
  void signObject(PyObject *object);
  void signOperand(const Operand &operand, uint32_t staticSizes);

  TensorReader tensors;
  const Form *forms =
      reinterpret_cast<const Form *>(PyBytes_AsString(table[Table::Forms]));
  const bool isPlainOnly = table[Table::IsPlainOnly] == Py_True;
  const Arguments *earlier = nullptr;
  /// Of the device and the stream.
  bool isCurrent = false;
  /// The two halves of the signature.
  std::pmr::vector<uint32_t> numbers{&memory};
  std::pmr::vector<PyObject *> objects{&memory};

  struct Setting {
    size_t position;
    Kind kind;
    Object value;
  };
  /// The options, the flags and the traced functions.
  std::pmr::vector<Setting> settings{&memory};
};

} // namespace fa_mlir::python

#endif // FA_PYTHON_ARGUMENTS_H
