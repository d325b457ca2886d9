#include "broker/sandboxes/providers/description.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

#include <algorithm>
#include "base/format.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/names.h"

namespace bulkhead::providers {
namespace {

using topologies::Value;

constexpr Duration kDescribeTimeout = std::chrono::seconds(30);

struct DescribeAnswer {
  struct Can {
    bool pause = false;
    bool mounts = false;
    std::vector<std::string> limits;
    bool images = false;
    bool layers = false;
    bool host = false;
    bool root = false;
    bool whole_cpus = false;
    double least_memory = 0;  // Some programs spell a whole number as 3.0.
    double least_disk = 0;

    BH_FIELDS(pause, mounts, limits, images, layers, host, root, whole_cpus, least_memory,
              least_disk)
  };

  wire::Body version;
  std::map<std::string, Option> options;
  std::vector<std::string> env;
  Can can;

  BH_FIELDS(version, options, env, can)
};

std::optional<wire::Body> ReadNumber(const Value& value) {
  const std::optional<std::string> text = value.Text("a number");
  if (!text) return std::nullopt;
  double number = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  if (error == std::errc() && end == text->data() + text->size() && std::isfinite(number)) {
    return AsNumber(number);
  }
  value.Expected("a number");
  return std::nullopt;
}

std::optional<wire::Body> ReadWord(const Value& value, const std::vector<wire::Body>& choices) {
  const std::optional<std::string> text = value.Text();
  if (!text) return std::nullopt;
  if (choices.empty()) return AsValue(*text);
  std::vector<std::string> words(choices.size());
  std::ranges::transform(choices, words.begin(), TextOf);
  const std::vector<std::string_view> names(words.begin(), words.end());
  const std::optional<size_t> index = value.Take(topologies::ParseChoice(*text, names));
  return index ? std::optional(AsValue(words[*index])) : std::nullopt;
}

std::optional<wire::Body> ReadWords(const Value& list, const std::vector<wire::Body>& choices) {
  std::vector<wire::Body> words;
  for (const Value& item : list.OneOrMore()) {
    std::optional<wire::Body> word = ReadWord(item, choices);
    if (!word) return std::nullopt;
    words.push_back(std::move(*word));
  }
  return AsValue(words);
}

Result<Description> ReadDescription(const std::string& printed) {
  BH_ASSIGN(DescribeAnswer answer, ReadAnswer<DescribeAnswer>("describe", printed));
  if (TextOf(answer.version) != std::to_string(kProtocolVersion)) {
    return WrongAnswer("describe", Format("\"version\" must be {}", kProtocolVersion));
  }
  if (!std::ranges::all_of(answer.env, topologies::IsVariableName)) {
    return WrongAnswer("describe", "env: expected names of variables");
  }
  for (auto& [name, option] : answer.options) option.help = Excerpt(option.help, 200);
  const DescribeAnswer::Can& can = answer.can;
  const auto bytes = [](double size) {
    return static_cast<uint64_t>(std::clamp(size, 0.0, 0x1p63));
  };
  return Description{std::move(answer.options),
                     std::move(answer.env),
                     {can.pause, can.mounts, can.limits, can.images, can.layers, can.host, can.root,
                      can.whole_cpus, bytes(can.least_memory), bytes(can.least_disk)}};
}

}  // namespace

std::optional<wire::Body> Option::Read(const Value& value, const topologies::Source& file) const {
  switch (type) {
    case OptionType::kString:
      return ReadWord(value, choices);
    case OptionType::kNumber:
      return ReadNumber(value);
    case OptionType::kList:
      return ReadWords(value, choices);
    case OptionType::kBoolean:
      if (const std::optional<bool> flag = value.Flag()) return AsValue(*flag);
      break;
    case OptionType::kDuration:
      if (const std::optional<Duration> time = value.Time(Duration(0))) {
        return AsNumber(std::chrono::duration<double>(*time).count());
      }
      break;
    case OptionType::kPath:
      if (const std::optional<std::string> text = value.Text("a path")) {
        if (const auto path = value.Take(ResolveHostPath(*text, file)))
          return AsValue(path->native());
      }
      break;
  }
  return std::nullopt;
}

Result<Description> Describe(const Provider& provider, const fs::path& programs) {
  BH_ASSIGN(ProviderProgram program,
            ProviderProgram::Start(
                ProviderInvocation::Of(provider, programs, OwnVariables(), kNoOwner, "describe")));
  BH_ASSIGN(const std::string printed, program.Await(kDescribeTimeout));
  return ReadDescription(printed);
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
