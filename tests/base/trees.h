#pragma once

// What the tests of artifacts, the blob store and the service share.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <random>
#include <string>

#include "base/fd.h"
#include "base/format.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::artifact {

namespace fs = std::filesystem;

// "ok", or "code: message".
template <class T>
std::string Outcome(const Result<T>& result) {
  return result ? "ok" : Format("{}: {}", CodeName(result.error().code), result.error().message);
}

inline auto Fails(std::string_view code, const std::string& words) {
  return testing::AllOf(testing::StartsWith(Format("{}: ", code)), testing::HasSubstr(words));
}

inline std::string Noise(size_t size, uint64_t seed) {
  std::string bytes;
  for (std::mt19937_64 random(seed); bytes.size() < size;) {
    const uint64_t word = random();
    for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(word >> shift);
  }
  bytes.resize(size);
  return bytes;
}

// A flat tree: contents by name.
using Files = std::map<std::string, std::string>;

inline Files SmallFiles(size_t count, size_t size) {
  Files files;
  for (size_t i = 0; i < count; ++i) files[Format("{:05}", i)] = Noise(size, i);
  return files;
}

inline std::string ManifestOf(const Files& files) {
  ManifestWriter writer;
  for (const auto& [name, content] : files) {
    writer.Add({ManifestEntry::Type::kFile, name, Sha256::Of(content), content.size()});
  }
  return std::move(writer).Finish();
}

inline std::string StreamOf(const Files& files) {
  std::string stream = ManifestOf(files);
  for (const auto& [name, content] : files) stream += content;
  return stream;
}

class ScratchTest : public testing::Test {
 protected:
  ScratchTest() {
    std::string pattern = fs::temp_directory_path() / "bulkhead-artifacts-XXXXXX";
    BH_CHECK(mkdtemp(pattern.data()) != nullptr);
    scratch_ = pattern;
  }
  ~ScratchTest() override { fs::remove_all(scratch_); }

  void Write(const fs::path& name, std::string_view content, mode_t mode = 0644) const {
    const fs::path path = scratch_ / name;
    fs::create_directories(path.parent_path());
    BH_CHECK(WriteAll(Open(path, O_WRONLY | O_CREAT | O_TRUNC)->get(), content).ok());
    fs::permissions(path, static_cast<fs::perms>(mode));
  }

  std::string Read(const fs::path& name) const { return *ReadFile(scratch_ / name, SIZE_MAX); }

  // What is under a folder: "/" for a folder, "-> target" for a symlink, and a file's content,
  // after "x " if it is executable.
  Files Contents(const fs::path& name) const {
    Files contents;
    for (const auto& entry : fs::recursive_directory_iterator(scratch_ / name)) {
      std::string& content = contents[entry.path().lexically_relative(scratch_ / name)];
      if (entry.is_symlink()) {
        content = "-> " + fs::read_symlink(entry).native();
      } else if (entry.is_directory()) {
        content = "/";
      } else {
        const auto runs = entry.status().permissions() & fs::perms::owner_exec;
        content = (runs == fs::perms::none ? "" : "x ") + Read(entry.path());
      }
    }
    return contents;
  }

  void FlipBit(const fs::path& name, size_t offset) const {
    std::string bytes = Read(name);
    bytes.at(offset) ^= 4;
    Write(name, bytes);
  }

  fs::path scratch_;
};

}  // namespace bulkhead::artifact
