#include "topologies/problems.h"

#include <vector>

#include "base/text.h"

namespace bulkhead::topologies {

SourceLocation SourceLocation::After(std::string_view passed) const {
  SourceLocation position = *this;
  for (const char byte : passed) {
    if (byte == '\n') {
      position = {position.line + 1, 1};
    } else if ((static_cast<uint8_t>(byte) & 0xc0) != 0x80) {
      ++position.column;
    }
  }
  return position;
}

void Problems::Add(SourceLocation position, std::string message) {
  if (!full()) found_.emplace(position, std::move(message));
}

Error Problems::ToError(const fs::path& file) const {
  std::vector<std::string> lines;
  lines.reserve(found_.size() + 1);
  for (const auto& [position, message] : found_) {
    lines.push_back(Format("{}:{}:{}: {}", file.native(), position.line, position.column, message));
  }
  if (full()) {
    lines.push_back(Format("{}: stopped after {} problems", file.native(), kMostProblems));
  }
  for (std::string& line : lines) line = Printable(line);
  return {Code::kInvalid, Join(lines, "\n")};
}

}  // namespace bulkhead::topologies
