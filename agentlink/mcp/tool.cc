#include "agentlink/mcp/tool.h"

#include <algorithm>

#include "base/text.h"

namespace bulkhead::mcp {
namespace {

constexpr size_t kMostIdsListed = 12;

}  // namespace

ToolResult& ToolResult::Text(std::string_view key, std::string_view text) {
  return Json(key, JsonString(text));
}

ToolResult& ToolResult::Number(std::string_view key, int64_t number) {
  return Json(key, std::to_string(number));
}

ToolResult& ToolResult::Flag(std::string_view key, bool flag) {
  return Json(key, flag ? "true" : "false");
}

ToolResult& ToolResult::Ids(std::string_view key, const std::vector<wire::MessageId>& ids) {
  std::vector<std::string> quoted(std::min(ids.size(), kMostIdsListed));
  for (size_t i = 0; i < quoted.size(); ++i) quoted[i] = JsonString(ids[i].ToString());
  if (ids.size() > quoted.size()) quoted.push_back(JsonString("..."));
  return Json(key, '[' + Join(quoted, ",") + ']');
}

ToolResult& ToolResult::List(std::string_view key, const std::vector<ToolResult>& items) {
  std::vector<std::string> objects(items.size());
  std::ranges::transform(items, objects.begin(), &ToolResult::ToJson);
  return Json(key, '[' + Join(objects, ",") + ']');
}

ToolResult& ToolResult::Json(std::string_view key, std::string_view json) {
  members_.append(members_.empty() ? "" : ",").append(JsonString(key)).append(":").append(json);
  return *this;
}

bool BoundedList::Add(ToolResult item) {
  const size_t size = item.size() + 1;
  if (size > room_ && !items_.empty()) return false;
  room_ -= std::min(size, room_);
  items_.push_back(std::move(item));
  return true;
}

std::string JsonString(std::string_view text) {
  return IsUtf8(text) ? QuoteJson(text) : QuoteJson(Printable(text));
}

std::string_view CutToFit(std::string_view text, size_t room) {
  std::string_view part = FirstBytes(text, room);
  while (!part.empty()) {
    const size_t size = JsonString(part).size();
    if (size <= room) break;
    part = FirstBytes(part, part.size() * room / size);
  }
  return part;
}

Answer Answer::Of(const Error& error) {
  return {ToolResult()
              .Text("error", CodeName(error.code))
              .Text("message", CutToFit(error.message, kToolBudget - 100)),
          /*failed=*/true};
}

}  // namespace bulkhead::mcp
