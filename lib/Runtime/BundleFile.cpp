//===- BundleFile.cpp - Bundles as bytes ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/BundleFile.h"

#include "Errors.h"
#include "Manifest.h"

#include <bit>
#include <cstring>

using namespace fa_mlir::runtime;

/// As in PNG, the odd bytes expose a transfer that treated the file as text.
static constexpr std::string_view kMagic = "\x89"
                                           "FAB\r\n\x1a\n";
static constexpr uint64_t kMaxManifestBytes = uint64_t(256) << 20;
static constexpr uint64_t kMaxCodeBytes = uint64_t(2) << 30;

namespace {
/// The magic and the version stay where they are in every later version.
struct Header {
  char magic[kMagic.size()];
  uint32_t version;
  /// Of everything after the header.
  uint32_t checksum;
  uint64_t manifestBytes;
  uint64_t codeBytes;
};
} // namespace

static_assert(sizeof(Header) == 32 &&
              std::endian::native == std::endian::little);

/// The CRC-32 of zlib.
static uint32_t computeChecksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table = {};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit)
        crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320 : 0);
      table[byte] = crc;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (char byte : bytes)
    crc = (crc >> 8) ^ kTable[static_cast<uint8_t>(crc ^ byte)];
  return ~crc;
}

std::string fa_mlir::runtime::writeBundle(const Bundle &bundle) {
  Manifest manifest = {bundle.entries, {}};
  std::string code;
  for (const Module &module : bundle.modules) {
    std::vector<CodeRange> &ranges = manifest.modules.emplace_back();
    for (const Code &form : module.forms) {
      ranges.push_back({form.format, code.size(), form.bytes.size()});
      code += form.bytes;
    }
  }

  std::string body = printManifest(manifest);
  Header header = {{}, kBundleVersion, 0, body.size(), code.size()};
  kMagic.copy(header.magic, kMagic.size());
  body += code;
  header.checksum = computeChecksum(body);
  return std::string(reinterpret_cast<char *>(&header), sizeof(header)) + body;
}

bool fa_mlir::runtime::hasBundleMagic(std::string_view bytes) {
  return bytes.starts_with(kMagic);
}

/// Returns the header, having checked the rest of the file against it.
static Result<Header> readHeader(std::string_view bytes) {
  if (!hasBundleMagic(bytes))
    return badBundle("not a bundle: the file does not start with the magic");
  Header header;
  if (bytes.size() < sizeof(header))
    return badBundle("the bundle is truncated: it ends inside its header");
  std::memcpy(&header, bytes.data(), sizeof(header));

  if (header.version != kBundleVersion)
    return badBundle("the bundle has format version ", header.version,
                     ", but this runtime reads version ", kBundleVersion,
                     "; upgrade the runtime or recompile the bundle");
  if (header.manifestBytes > kMaxManifestBytes ||
      header.codeBytes > kMaxCodeBytes)
    return badBundle("the bundle declares ", header.manifestBytes,
                     " bytes of manifest and ", header.codeBytes,
                     " of code, but the limits are ", kMaxManifestBytes,
                     " and ", kMaxCodeBytes);
  uint64_t size = sizeof(header) + header.manifestBytes + header.codeBytes;
  if (bytes.size() != size)
    return badBundle("the bundle is ",
                     bytes.size() < size ? "truncated" : "too long",
                     ": it has ", bytes.size(), " bytes, not ", size);
  if (computeChecksum(bytes.substr(sizeof(header))) != header.checksum)
    return badBundle("the bundle is corrupt: its checksum does not match");
  return header;
}

Result<Bundle> fa_mlir::runtime::readBundle(std::string_view bytes) {
  Result<Header> header = readHeader(bytes);
  if (!header)
    return header.error();
  Result<Manifest> manifest =
      parseManifest(bytes.substr(sizeof(Header), header->manifestBytes));
  if (!manifest)
    return manifest.error();

  std::string_view code = bytes.substr(sizeof(Header) + header->manifestBytes);
  Bundle bundle = {std::move(manifest->entries), {}};
  // Ranges may not overlap, or a small file could ask for any amount of memory.
  uint64_t end = 0;
  for (const std::vector<CodeRange> &ranges : manifest->modules) {
    Module &module = bundle.modules.emplace_back();
    for (auto [format, offset, size] : ranges) {
      if (offset < end || offset > code.size() || size > code.size() - offset)
        return badBundle("the code of module ", bundle.modules.size() - 1,
                         " overlaps other code or lies outside the bundle");
      module.forms.push_back({format, std::string(code.substr(offset, size))});
      end = offset + size;
    }
  }
  return bundle;
}
