#pragma once

// What a command in a sandbox is run with: its arguments, its streams and its terminal. The control
// API and the stream link both carry these.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "protocol/wire/fields.h"
#include "protocol/wire/values.h"

namespace bulkhead::supervisor {

// A command line travels as bytes, since it need not be UTF-8.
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

// A process's standard streams, in the order of their descriptors.
enum class StdStream { kStdin, kStdout, kStderr };
BH_ENUM_NAMES(StdStream, "stdin", "stdout", "stderr")

struct WindowSize {
  uint16_t rows = 24;
  uint16_t columns = 80;

  BH_FIELDS(rows, columns)
};

// A pseudo-terminal for a command.
struct Terminal {
  WindowSize size;
  std::optional<std::string> term;  // For $TERM.

  BH_FIELDS(size, term)
};

}  // namespace bulkhead::supervisor
