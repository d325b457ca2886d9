#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/fd.h"
#include "base/fs/remove.h"
#include "base/units.h"
#include "broker/sandboxes/volumes/volume.h"

namespace bulkhead::cgroups {

// A folder of one test's.
class Scratch {
 public:
  Scratch() {
    std::string pattern = std::filesystem::temp_directory_path() / "bulkhead-limits-XXXXXX";
    BH_CHECK(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  ~Scratch() { EXPECT_TRUE(RemoveTree(path_).ok()); }

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  void Write(const std::filesystem::path& name, const std::string& text) const {
    std::filesystem::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name) << text;
  }

  std::string Read(const std::filesystem::path& name) const {
    const Result<std::string> text = ReadFile(path_ / name, kMiB);
    return text ? *text : "";
  }

 private:
  std::filesystem::path path_;
};

}  // namespace bulkhead::cgroups
