//===- Parse.cpp - From a file as users save it to a module ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Compiler.h"

#include "fa/Support/Text.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using llvm::MemoryBuffer;

const MemoryBuffer *fa::addSource(std::unique_ptr<MemoryBuffer> file,
                                  llvm::SourceMgr &sources,
                                  MLIRContext *context) {
  if (StringRef text = file->getBuffer(); text.consume_front(kByteOrderMark))
    file = MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
  const MemoryBuffer *added = file.get();
  sources.AddNewSourceBuffer(std::move(file), SMLoc());
  if (isBytecode(*added))
    return added;

  StringRef text = added->getBuffer();
  auto refuse = [&](const char *place, const Twine &message) {
    auto [line, column] =
        sources.getLineAndColumn(SMLoc::getFromPointer(place));
    emitError(FileLineColLoc::get(context, added->getBufferIdentifier(), line,
                                  column),
              message);
    return nullptr;
  };
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return refuse(text.data(), "the file is in UTF-16; save it as UTF-8");
  if (std::optional<Hazard> hazard = findHazard(text))
    return refuse(hazard->place, hazard->message);
  return added;
}

OwningOpRef<ModuleOp> fa::parse(std::unique_ptr<MemoryBuffer> file,
                                llvm::SourceMgr &sources,
                                MLIRContext *context) {
  if (file->getBufferSize() > kMaxSourceBytes) {
    emitError(UnknownLoc::get(context), file->getBufferIdentifier())
        << " is past the limit of " << (kMaxSourceBytes >> 20) << " MiB";
    return nullptr;
  }
  const MemoryBuffer *added = addSource(std::move(file), sources, context);
  if (!added)
    return nullptr;
  return parseSourceString<ModuleOp>(added->getBuffer(), context,
                                     added->getBufferIdentifier());
}
