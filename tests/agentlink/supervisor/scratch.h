#pragma once

#include <gtest/gtest.h>

#include <filesystem>

#include "base/text.h"

namespace bulkhead::supervisor {

class ScratchTest : public testing::Test {
 protected:
  ScratchTest() { std::filesystem::create_directory(scratch_); }
  ~ScratchTest() override { std::filesystem::remove_all(scratch_); }

  const std::filesystem::path scratch_ = testing::TempDir() + "supervisor-" + RandomHex(8);
};

}  // namespace bulkhead::supervisor
