//===- Npy.cpp - Tensors as NumPy files -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Npy.h"

#include "fa/Runtime/ElementType.h"
#include "fa/Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

using namespace fa_mlir::harness;
using namespace llvm;

/// With the version, 1.0: NumPy needs later ones only for structured types.
static constexpr StringRef kMagic("\x93NUMPY\x01\x00", 8);
static constexpr size_t kPreambleBytes = kMagic.size() + sizeof(uint16_t);

static constexpr std::pair<StringRef, ElementType> kTypes[] = {
    {"<V2", ElementType::BF16},   {"|V2", ElementType::BF16},
    {"<f2", ElementType::F16},    {"<f4", ElementType::F32},
    {"<i4", ElementType::I32},    {"<i8", ElementType::I64},
    {"<u4", ElementType::U32},    {"<u8", ElementType::U64},
    {"<V1", ElementType::F8E4M3}, {"|V1", ElementType::F8E4M3},
    {"|b1", ElementType::Bool},   {"|i1", ElementType::I8},
    {"|u1", ElementType::U8},     {"<i2", ElementType::I16}};

/// Returns what lies between `open` and `close` after `key` in the header,
/// which is a Python dictionary.
static StringRef getField(StringRef header, StringRef key, char open,
                          char close) {
  return header.split(key).second.split(open).second.split(close).first;
}

Result<Tensor> fa_mlir::harness::parseNpy(StringRef bytes) {
  if (!bytes.starts_with(kMagic) || bytes.size() < kPreambleBytes)
    return invalid("it is not a .npy file of version 1.0");
  size_t headerBytes = support::endian::read16le(bytes.data() + kMagic.size());
  StringRef header = bytes.substr(kPreambleBytes, headerBytes);
  if (header.size() != headerBytes)
    return invalid("it is truncated: it ends inside its header");
  StringRef data = bytes.substr(kPreambleBytes + headerBytes);

  StringRef name = getField(header, "'descr'", '\'', '\'');
  const auto *type = find_if(kTypes, [&](auto &t) { return t.first == name; });
  if (name.starts_with(">"))
    return invalid("it is big-endian; save it again after "
                   "x.astype(x.dtype.newbyteorder('<'))");
  if (type == std::end(kTypes))
    return invalid("its type is '" + name + "', which no kernel takes");
  if (getField(header, "'fortran_order'", ':', ',').trim() != "False")
    return invalid(
        "it is in Fortran order; save it again after np.ascontiguousarray(x)");

  SmallVector<int64_t> shape;
  uint64_t expected = fa_mlir::runtime::getTypeBytes(type->second);
  StringRef sizes = getField(header, "'shape'", '(', ')');
  while (!sizes.trim().empty()) {
    auto [size, rest] = sizes.split(',');
    if (size.trim().getAsInteger(10, shape.emplace_back()) || shape.back() < 0)
      return invalid("its shape has the size '" + size + "'");
    expected = SaturatingMultiply<uint64_t>(expected, shape.back());
    sizes = rest;
  }
  if (data.size() != expected)
    return invalid("it has " + Twine(data.size()) + " bytes of data, but " +
                   printType(shape, type->second) + " takes " +
                   Twine(expected));

  Result<Tensor> tensor = Tensor::create(shape, type->second);
  if (tensor)
    copy(data, tensor->getBytes().begin());
  return tensor;
}

Result<Tensor> fa_mlir::harness::readNpy(StringRef path) {
  auto file = mlir::fa::readFile(path, Tensor::kMaxBytes);
  Result<Tensor> tensor = file ? parseNpy((*file)->getBuffer())
                               : invalid(toString(file.takeError()));
  if (!tensor)
    return invalid("cannot read " + path + ": " + tensor.error().message);
  return tensor;
}

Status fa_mlir::harness::writeNpy(StringRef path, const Tensor &tensor) {
  const auto *type =
      find_if(kTypes, [&](auto &t) { return t.second == tensor.getType(); });
  std::string header = "{'descr': '" + type->first.str() +
                       "', 'fortran_order': False, 'shape': (";
  for (int64_t size : tensor.getShape())
    header += std::to_string(size) + ", ";
  header += ")}";
  // The format wants the data aligned to 64 bytes.
  header.resize(
      alignTo(kPreambleBytes + header.size() + 1, 64) - kPreambleBytes, ' ');
  header.back() = '\n';

  std::string bytes;
  raw_string_ostream stream(bytes);
  stream << kMagic;
  support::endian::write<uint16_t>(stream, header.size(), endianness::little);
  stream << header;
  stream.write(tensor.getBytes().data(), tensor.getBytes().size());
  if (Error error = mlir::fa::writeFile(path, bytes))
    return invalid("cannot write " + toString(std::move(error)));
  return {};
}
