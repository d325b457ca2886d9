#pragma once

// A command line travels as bytes, since it need not be UTF-8.

#include <string>
#include <vector>

#include "protocol/wire/values.h"

namespace bulkhead::supervisor {

inline std::vector<wire::Bytes> AsBytes(const std::vector<std::string>& words) {
  std::vector<wire::Bytes> bytes;
  bytes.reserve(words.size());
  for (const std::string& word : words) bytes.push_back({word});
  return bytes;
}

inline std::vector<std::string> AsStrings(const std::vector<wire::Bytes>& bytes) {
  std::vector<std::string> words;
  words.reserve(bytes.size());
  for (const wire::Bytes& word : bytes) words.push_back(word.data);
  return words;
}

}  // namespace bulkhead::supervisor
