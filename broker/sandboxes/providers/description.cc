#include "broker/sandboxes/providers/description.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "base/format.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::providers {
namespace {

using topologies::Value;

constexpr Duration kDescribeTimeout = std::chrono::seconds(30);
constexpr std::array<std::string_view, 6> kTypeNames = {"string", "number",   "boolean",
                                                        "list",   "duration", "path"};

std::optional<std::string> ReadNumber(const Value& value) {
  const std::optional<std::string> text = value.Text("a number");
  if (!text) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error == std::errc() && end == text->data() + text->size() && std::isfinite(number)) {
    return Format("{}", number);
  }
  value.Expected("a number");
  return std::nullopt;
}

std::optional<std::string> ReadWord(const Value& value, const std::vector<std::string>& choices) {
  const std::optional<std::string> text = value.Text();
  const std::vector<std::string_view> names(choices.begin(), choices.end());
  if (!text) return std::nullopt;
  if (names.empty()) return JsonText(*text);
  const std::optional<size_t> index = value.Take(topologies::ParseChoice(*text, names));
  return index ? std::optional(JsonText(choices[*index])) : std::nullopt;
}

std::optional<std::string> ReadWords(const Value& list, const std::vector<std::string>& choices) {
  std::vector<std::string> words;
  for (const Value& item : list.OneOrMore()) {
    std::optional<std::string> word = ReadWord(item, choices);
    if (!word) return std::nullopt;
    words.push_back(std::move(*word));
  }
  return JsonList(words);
}

void ReadDescription(const Value& answer, Description& description) {
  if (answer.Find("version").Text() != std::to_string(kProtocolVersion)) {
    return answer.Report(Format("\"version\" must be {}", kProtocolVersion));
  }
  for (const auto& [name, value] : answer.Find("options").Entries("an object")) {
    description.options[name.node()->text] = {
        value.Find("type").Choice<Option::Type>(kTypeNames).value_or(Option::Type::kString),
        Excerpt(value.Find("help").Text().value_or(""), 200), ReadTexts(value.Find("choices")),
        value.Find("required").Flag().value_or(false)};
  }
  description.env = ReadTexts(answer.Find("env"));
  for (const std::string& name : description.env) {
    if (!topologies::IsVariableName(name)) answer.Find("env").Expected("names of variables");
  }
  const Value can = answer.Find("can");
  const auto flag = [&](std::string_view key) { return can.Find(key).Flag().value_or(false); };
  const auto bytes = [&](std::string_view key) {
    return can.Find(key).Count(0, INT64_MAX).value_or(0);
  };
  description.can = {.pause = flag("pause"),
                     .mounts = flag("mounts"),
                     .limits = ReadTexts(can.Find("limits")),
                     .images = flag("images"),
                     .layers = flag("layers"),
                     .host = flag("host"),
                     .root = flag("root"),
                     .whole_cpus = flag("whole_cpus"),
                     .least_memory = bytes("least_memory"),
                     .least_disk = bytes("least_disk")};
}

}  // namespace

std::optional<std::string> Option::Read(const Value& value, const topologies::Source& file) const {
  switch (type) {
    case Type::kString:
      return ReadWord(value, choices);
    case Type::kNumber:
      return ReadNumber(value);
    case Type::kList:
      return ReadWords(value, choices);
    case Type::kBoolean:
      if (const std::optional<bool> flag = value.Flag()) return *flag ? "true" : "false";
      break;
    case Type::kDuration:
      if (const std::optional<Duration> time = value.Time(Duration(0))) return JsonSeconds(*time);
      break;
    case Type::kPath:
      if (const std::optional<std::string> text = value.Text("a path")) {
        if (const auto path = value.Take(ResolveHostPath(*text, file)))
          return JsonText(path->native());
      }
      break;
  }
  return std::nullopt;
}

Result<Description> Describe(const Provider& provider, const std::filesystem::path& programs) {
  BH_ASSIGN(ProviderProgram program,
            ProviderProgram::Start(
                ProviderInvocation::Of(provider, programs, OwnVariables(), kNoOwner, "describe")));
  BH_ASSIGN(const std::string printed, program.Await(kDescribeTimeout));
  Description description;
  BH_TRY(ReadAnswer("describe", printed,
                    [&](const Value& answer) { ReadDescription(answer, description); }));
  return description;
}

Variables OwnVariables(std::vector<std::string> names) {
  names.insert(names.end(), {"PATH", "HOME"});
  Variables variables;
  for (const std::string& name : names) {
    if (const char* value = std::getenv(name.c_str())) variables[name] = value;
  }
  return variables;
}

}  // namespace bulkhead::providers
