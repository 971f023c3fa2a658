//===- BundleFileTest.cpp - Bundles as bytes ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/BundleFile.h"

#include "Fixtures.h"

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::test;
using enum Error::Kind;

/// Builds a file as docs/reference/bundle.md says to, without the runtime's
/// help.
static std::string pack(const std::string &manifest, const std::string &code) {
  uint32_t crc = ~0U;
  for (unsigned char byte : manifest + code) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit)
      crc = crc & 1 ? (crc >> 1) ^ 0xedb88320 : crc >> 1;
  }
  std::string file = "\211FAB\r\n\032\n";
  auto append = [&](uint64_t value, int bytes) {
    for (int i = 0; i < bytes; ++i)
      file += static_cast<char>(value >> 8 * i);
  };
  append(1, 4);
  append(~crc, 4);
  append(manifest.size(), 8);
  append(code.size(), 8);
  return file + manifest + code;
}

/// Version 1 of `makeBundle`. Files like this exist, so it may not change.
static const std::string kManifest =
    R"j({"entries":[{"name":"scale","target":"sm_90a","arguments":[)j"
    R"j({"name":"x","kind":"input","type":"f16","shape":[-1,8],)j"
    R"j("strided":false},)j"
    R"j({"name":"y","kind":"output","type":"f16","shape":[-1,8],)j"
    R"j("strided":false},)j"
    R"j({"name":"alpha","kind":"scalar","type":"f32","shape":[],)j"
    R"j("strided":false}],)j"
    R"j("requirements":[{"condition":"x.size0 == y.size0",)j"
    R"j("message":"'y' has {y.size0} rows, but 'x' has {x.size0}"}],)j"
    R"j("plans":[{"name":"empty","guard":"x.size0 == 0","warning":"",)j"
    R"j("workspace_bytes":"0","launches":[]},{"name":"fast",)j"
    R"j("guard":"x.address % 16 == 0 && x.stride0 % 8 == 0","warning":"",)j"
    R"j("workspace_bytes":"0","launches":[{"module":0,"kernel":"fast",)j"
    R"j("grid":["min(device.processors, ceildiv(x.size0, 4))","1","1"],)j"
    R"j("block":[128,1,1],"cluster":["1","1","1"],"shared_bytes":65536,)j"
    R"j("parameters":[{"integer":{"bytes":4,"value":"x.size0"}},)j"
    R"j({"scalar":{"argument":"alpha"}},{"tensor_map":{"type":"f16",)j"
    R"j("address":"x.address","sizes":["8","x.size0"],)j"
    R"j("byte_strides":["x.stride0 * 2"],"box":[8,4],"swizzle_bytes":128}})j"
    R"j(],"start":"in-order"}]}]}],"modules":[[{"format":"ptx","offset":0,"bytes":3},)j"
    R"j({"format":"cubin","offset":3,"bytes":6}]]})j";
static const std::string kCode("ptxcu\0bin", 9);

static Result<Bundle> readEdited(const std::string &from,
                                 const std::string &to) {
  std::string manifest = kManifest;
  manifest.replace(manifest.find(from), from.size(), to);
  return readBundle(pack(manifest, kCode));
}

TEST(BundleFile, KeepsVersionOne) {
  Bundle bundle = makeBundle();
  bundle.entries[0].plans.pop_back();
  bundle.modules.pop_back();
  EXPECT_EQ(writeBundle(bundle), pack(kManifest, kCode));
}

TEST(BundleFile, RoundTrips) {
  std::string bytes = writeBundle(makeBundle());
  Result<Bundle> bundle = readBundle(bytes);
  ASSERT_TRUE(bundle) << bundle.error().message;
  EXPECT_EQ(bundle->entries[0].plans[2].warning, "\"x\" is\tmisaligned\x01");
  EXPECT_EQ(writeBundle(*bundle), bytes);
}

TEST(BundleFile, HoldsAThousandEntries) {
  Bundle many = makeBundle();
  many.entries.resize(1000, makeBundle().entries[0]);
  for (size_t i = 0; i < many.entries.size(); ++i)
    many.entries[i].name = std::to_string(i);
  Result<Bundle> bundle = readBundle(writeBundle(many));
  ASSERT_TRUE(bundle) << bundle.error().message;
  ASSERT_EQ(bundle->entries.size(), many.entries.size());
  for (const Entry &entry : bundle->entries) {
    Result<const Entry *> found = findEntry(*bundle, entry.name);
    ASSERT_TRUE(found && *found == &entry) << entry.name;
  }
}

TEST(BundleFile, ReadsAStridedArgument) {
  Result<Bundle> bundle = readEdited("false", "true");
  ASSERT_TRUE(bundle) << bundle.error().message;
  EXPECT_TRUE(bundle->entries[0].arguments[0].strided);
  EXPECT_FALSE(bundle->entries[0].arguments[1].strided);
  EXPECT_THAT(writeBundle(*bundle), testing::HasSubstr("\"strided\":true"));
}

TEST(BundleFile, RejectsEveryTruncationAndEveryFlippedByte) {
  std::string bytes = writeBundle(makeBundle());
  for (size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_THAT(readBundle(bytes.substr(0, i)),
                failsWith(BadBundle, i < 8 ? "not a bundle" : "truncated"));
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_THAT(readBundle(flipped),
                failsWith(BadBundle, i < 32 ? "bundle" : "checksum"));
  }
  EXPECT_THAT(readBundle(bytes + "x"), failsWith(BadBundle, "too long"));
}

TEST(BundleFile, NamesANewerVersion) {
  std::string bytes = writeBundle(makeBundle());
  bytes[8] = 2;
  EXPECT_THAT(readBundle(bytes),
              failsWith(BadBundle, "version 2, but this runtime reads"));
}

TEST(BundleFile, LocatesErrorsInTheManifest) {
  EXPECT_THAT(readEdited("\"f32\"", "\"f8\""),
              failsWith(BadBundle, "manifest.entries[0].arguments[2].type has "
                                   "the unknown value 'f8'"));
  EXPECT_THAT(readEdited("\"target\"", "\"t\""),
              failsWith(BadBundle, "entries[0] has no 'target'"));
  EXPECT_THAT(readEdited("65536", "-1"),
              failsWith(BadBundle, "shared_bytes is out of range"));
  EXPECT_THAT(readEdited("[128,1,1]", "[128]"),
              failsWith(BadBundle, "block does not have 3 elements"));
  EXPECT_THAT(readEdited("\"scale\"", "7"),
              failsWith(BadBundle, "name is not a string"));
  EXPECT_THAT(readEdited("false", "0"),
              failsWith(BadBundle, "strided is not true or false"));
  EXPECT_THAT(readEdited("{\"integer\"", "{\"real\""),
              failsWith(BadBundle, "unknown value 'real'"));
}

TEST(BundleFile, RejectsCodeOutOfPlace) {
  EXPECT_THAT(readEdited("\"bytes\":6", "\"bytes\":7"),
              failsWith(BadBundle, "lies outside"));
  EXPECT_THAT(readEdited("\"offset\":3", "\"offset\":2"),
              failsWith(BadBundle, "overlaps"));
}

TEST(BundleFile, RejectsMalformedJSON) {
  for (size_t size = 0; size < kManifest.size(); ++size)
    EXPECT_THAT(readBundle(pack(kManifest.substr(0, size), kCode)),
                failsWith(BadBundle, "malformed JSON"));
  EXPECT_THAT(readBundle(pack(std::string(1 << 20, '['), "")),
              failsWith(BadBundle, "malformed JSON at byte 33"));
}
