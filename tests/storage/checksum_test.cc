#include "storage/rocks/checksum.h"

#include <gtest/gtest.h>

#include <string>

namespace bulkhead::storage {
namespace {

TEST(Checksum, IsCrc32cHoweverTheBytesAreSplit) {
  EXPECT_EQ(Checksum("123456789"), 0xE3069283);
  const std::string bytes = "a store written on one processor must open on any other \xff\x80";
  for (size_t cut = 0; cut <= bytes.size(); ++cut) {
    const std::string head = bytes.substr(0, cut);
    const std::string tail = bytes.substr(cut);
    EXPECT_EQ(Checksum(tail, PortableChecksum(head)), Checksum(bytes));
    EXPECT_EQ(PortableChecksum(tail, Checksum(head)), Checksum(bytes));
  }
}

}  // namespace
}  // namespace bulkhead::storage
