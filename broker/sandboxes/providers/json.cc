#include "broker/sandboxes/providers/json.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/syntax.h"

namespace bulkhead::providers {

std::string JsonText(std::string_view text) { return topologies::QuoteJson(text); }

std::string JsonList(const std::vector<std::string>& values) {
  return '[' + Join(values, ",") + ']';
}

std::string JsonObject(const JsonFields& fields) {
  std::vector<std::string> members;
  members.reserve(fields.size());
  for (const auto& [key, value] : fields) members.push_back(JsonText(key) + ':' + value);
  return '{' + Join(members, ",") + '}';
}

std::string JsonSeconds(Duration duration) {
  return Format("{}", std::chrono::duration<double>(duration).count());
}

Result<void> ReadAnswer(std::string_view verb, std::string_view printed,
                        const std::function<void(const topologies::Value&)>& read) {
  topologies::Problems problems;
  const topologies::NodePtr root =
      topologies::ParseDocument(printed, "answer.json", 64 * kMiB, problems);
  const topologies::Value answer(root.get(), "", problems);
  if (!answer.Is(topologies::Node::Kind::kMap)) {
    return Fail(Code::kFailed, "its answer to `{}` is no JSON object; a log belongs on stderr",
                verb);
  }
  read(answer);
  if (problems.empty()) return {};
  std::string why = problems.ToError("stdout").message;
  std::ranges::replace(why, '\n', ' ');
  return Fail(Code::kFailed, "its answer to `{}` is wrong: {}", verb, Excerpt(why, 500));
}

std::vector<std::string> ReadTexts(const topologies::Value& list) {
  std::vector<std::string> texts;
  for (const topologies::Value& item : list.OneOrMore()) {
    if (std::optional<std::string> text = item.Text()) texts.push_back(std::move(*text));
  }
  return texts;
}

}  // namespace bulkhead::providers
