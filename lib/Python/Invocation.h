//===- Invocation.h - One call of a dispatcher ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_PYTHON_INVOCATION_H
#define FA_PYTHON_INVOCATION_H

#include "Arguments.h"

namespace fa_mlir::python {

/// Finds the binding for a call's signature, allocates what the call is not
/// given, and hands it to the runtime. Only bindings outlive it.
class Invocation {
public:
  Invocation(PyObject *table, PyObject *named, uint32_t maxProcessors)
      : arguments(table), table(table), named(named),
        maxProcessors(maxProcessors) {}

  /// Returns the one result, a tuple of several, or `None`.
  Object launch(PyObject *stream);
  /// Launches `first` and then this, but neither unless this has a plan. The
  /// results of `first` become the arguments that the tuple `names` lists.
  Object launchAfter(Invocation &first, PyObject *names);
  /// Returns the plan's name and the bytes of its workspace.
  Object select();

private:
  bool bind(PyObject *stream);
  bool addResults(PyObject *standIns);
  Operand describe(Record<Result> result) const;
  bool allocate(PyObject *name, Operand &operand);
  bool allocateWorkspace(uint64_t bytes);
  bool allocateWorkspaceWith(Invocation &first);
  bool enqueue();
  /// Gives any warning, and returns what `launch` does.
  Object finish();
  /// Calls `faExecutableSelectPlan` or `faExecutableLaunch`.
  bool serve(Library function);

  Arguments arguments;
  Record<Table> table;
  PyObject *named;
  uint32_t maxProcessors;

  Object binding, executable;
  FaExecutable *handle = nullptr;
  FaPlanInfo plan = {};
  std::pmr::vector<PyObject *> results{&arguments.memory};
  std::pmr::vector<FaArgument> entryArguments{&arguments.memory};
};

} // namespace fa_mlir::python

#endif // FA_PYTHON_INVOCATION_H
