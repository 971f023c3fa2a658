//===- Parse.cpp - From a file as users save it to a module ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Compiler.h"

#include "fa/Support/Text.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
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

/// Returns whether anything in `module` is nested past the limit. It goes down
/// a level at a time, and so needs no stack.
static bool isTooDeep(ModuleOp module) {
  SetVector<Attribute> attributes;
  SetVector<Type> types;
  module.walk([&](Operation *op) {
    attributes.insert(LocationAttr(op->getLoc()));
    attributes.insert(op->getAttrDictionary());
    types.insert_range(op->getResultTypes());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (BlockArgument argument : block.getArguments()) {
          attributes.insert(LocationAttr(argument.getLoc()));
          types.insert(argument.getType());
        }
  });
  for (size_t depth = 0; !attributes.empty() || !types.empty(); ++depth) {
    if (depth > fa::kMaxAttributeDepth)
      return true;
    auto descend = [&](auto level) {
      for (auto each : level)
        each.walkImmediateSubElements(
            [&](Attribute inner) { attributes.insert(inner); },
            [&](Type inner) { types.insert(inner); });
    };
    auto outerTypes = types.takeVector();
    descend(attributes.takeVector());
    descend(outerTypes);
  }
  return false;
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
  StringRef name = added->getBufferIdentifier();
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
      added->getBuffer(), ParserConfig(context, /*verifyAfterParse=*/false),
      name);
  if (module && isBytecode(*added) && isTooDeep(*module)) {
    emitError(UnknownLoc::get(context), name)
        << " has locations, attributes or types that are nested past the "
           "limit of "
        << kMaxAttributeDepth << " levels";
    return nullptr;
  }
  if (!module || failed(verify(*module)))
    return nullptr;
  return module;
}
