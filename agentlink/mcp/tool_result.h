#pragma once

// A tool's result: one JSON object, so that nothing in a body can pass for the server's own words.

#include <string>
#include <string_view>
#include <vector>

#include "protocol/wire/values.h"

namespace bulkhead::mcp {

// The most bytes in a result, and how many of them a tool may fill before the mail is counted.
inline constexpr size_t kResultBudget = 10'000;
inline constexpr size_t kToolBudget = kResultBudget - 1'000;

class ToolResult {
 public:
  // Bytes that are not UTF-8 are spelt out.
  ToolResult& Text(std::string_view key, std::string_view text);
  ToolResult& Number(std::string_view key, int64_t number);
  ToolResult& Flag(std::string_view key, bool flag);
  // Lists only the first few.
  ToolResult& Ids(std::string_view key, const std::vector<wire::MessageId>& ids);
  ToolResult& List(std::string_view key, const std::vector<ToolResult>& items);
  ToolResult& Json(std::string_view key, std::string_view json);

  std::string ToJson() const { return '{' + members_ + '}'; }
  size_t size() const { return members_.size() + 2; }
  // What is left of `budget`.
  size_t Room(size_t budget) const { return budget > size() ? budget - size() : 0; }

 private:
  std::string members_;
};

// A list that takes items for as long as they fit, and always takes the first.
class BoundedList {
 public:
  explicit BoundedList(size_t budget = kToolBudget) : room_(budget) {}

  bool Add(ToolResult item);
  const std::vector<ToolResult>& items() const { return items_; }

 private:
  size_t room_;
  std::vector<ToolResult> items_;
};

std::string JsonString(std::string_view text);

// A start of `text`, in whole characters, that takes at most `room` bytes as a JSON string.
std::string_view CutToFit(std::string_view text, size_t room);

}  // namespace bulkhead::mcp
