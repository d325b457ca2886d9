#include "base/cli/parser.h"

#include <algorithm>
#include <cctype>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::cli {
namespace {

using Kind = Parameter::Kind;
using Words = std::vector<std::string>;

bool IsOption(const Parameter& parameter) {
  return parameter.kind == Kind::kFlag || parameter.kind == Kind::kOption;
}

std::string_view LongName(const Parameter& option) {
  return option.name.substr(option.name.find("--"));
}

size_t ValueCount(const Parameter& option) { return 1 + std::ranges::count(option.value, ' '); }

// "-", "-5" and "- a list item" are texts, and not misspelt options.
bool LooksLikeOption(std::string_view word) {
  const size_t dashes = word.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) &&
         std::isalpha(static_cast<unsigned char>(word[dashes])) != 0;
}

Error UnknownOption(const Command& command, std::string_view word) {
  Words known = {"--help"};
  for (const Parameter& parameter : command.parameters) {
    if (IsOption(parameter)) known.emplace_back(LongName(parameter));
  }
  const std::string_view name = word.substr(0, word.find('='));
  const std::string hint = DidYouMean(name, known);
  return Fail(Code::kInvalid, "unknown option {}{}", Excerpt(name),
              hint.empty() ? "; put -- before an argument that starts with a dash" : hint);
}

// Takes the option that `word` starts with, and the values that it needs from `rest`. Gives what is
// left of the word: all of it if it is no option, or "-x" of the two flags "-fx".
Result<std::optional<std::string>> TakeOption(const Command& command, const std::string& word,
                                              std::span<const std::string>& rest,
                                              Arguments& arguments) {
  const bool is_long = word.starts_with("--");
  const size_t name_size = std::min(is_long ? word.find('=') : 2, word.size());
  const std::string_view spelt = std::string_view(word).substr(0, name_size);
  static const Parameter kHelp = Parameter::Flag("--help", "");
  const Parameter* option =
      spelt == "-h" || spelt == "--help" ? &kHelp : FindOption(command, spelt);
  if (option == nullptr) return word;
  const std::string_view name = LongName(*option);
  const bool has_more = name_size < word.size();
  const std::string more = has_more ? word.substr(name_size + (is_long ? 1 : 0)) : "";
  if (option->kind == Kind::kFlag) {
    if (is_long && !more.empty() && more != "true" && name != "--help") {
      return Fail(Code::kInvalid, "{} takes no value", name);
    }
    arguments.Add(name, "true");
    return has_more && !is_long ? std::optional('-' + more) : std::nullopt;
  }
  // `--key=$EMPTY` must not take the next word for its value.
  const size_t lacking = ValueCount(*option) - (has_more ? 1 : 0);
  if (rest.size() < lacking || (has_more && more.empty())) {
    return Fail(Code::kInvalid, "{} must be followed by {}", name, option->value);
  }
  if (has_more) arguments.Add(name, more);
  for (const std::string& value : rest.first(lacking)) arguments.Add(name, value);
  rest = rest.subspan(lacking);
  return std::nullopt;
}

// Adds the options to `arguments`, and gives the other words.
Result<Words> ReadOptions(const Command& command, std::span<const std::string> words,
                          Arguments& arguments) {
  Words others;
  while (!words.empty()) {
    std::optional<std::string> word = words.front();
    words = words.subspan(1);
    for (std::string before; word && word->starts_with('-') && *word != before;) {
      before = *word;
      BH_ASSIGN(word, TakeOption(command, before, words, arguments));
    }
    if (word) others.push_back(std::move(*word));
  }
  if (arguments.Has("--help")) return Words();
  for (const Parameter& option : command.parameters) {
    if (option.kind == Kind::kOption && !option.repeated &&
        arguments.List(LongName(option)).size() > ValueCount(option)) {
      return Fail(Code::kInvalid, "{} is given more than once", LongName(option));
    }
  }
  const auto unknown = std::ranges::find_if(others, LooksLikeOption);
  if (unknown != others.end()) return UnknownOption(command, *unknown);
  return others;
}

}  // namespace

const Parameter* FindOption(const Command& command, std::string_view name) {
  const auto found = std::ranges::find_if(command.parameters, [&](const Parameter& option) {
    return IsOption(option) &&
           (LongName(option) == name || option.name.substr(0, option.name.find(',')) == name);
  });
  return found != command.parameters.end() ? &*found : nullptr;
}

Result<Arguments> Parse(const Command& command, std::span<const std::string> words) {
  Arguments arguments;
  const size_t dashes = std::ranges::find(words, "--") - words.begin();
  BH_ASSIGN(Words rest, ReadOptions(command, words.first(dashes), arguments));
  if (arguments.Has("--help")) return arguments;

  const auto trailing = std::ranges::find(command.parameters, Kind::kTrailing, &Parameter::kind);
  for (const std::string& word : words.subspan(std::min(dashes + 1, words.size()))) {
    if (trailing != command.parameters.end()) {
      arguments.Add(trailing->name, word);
    } else {
      rest.push_back(word);
    }
  }
  auto next = rest.begin();
  for (const Parameter& parameter : command.parameters) {
    if (IsOption(parameter) || arguments.Has(parameter.name)) continue;
    if (next == rest.end() && parameter.required) {
      return Fail(Code::kInvalid, "{} is missing", parameter.name);
    }
    const auto last = parameter.repeated || next == rest.end() ? rest.end() : next + 1;
    for (; next != last; ++next) arguments.Add(parameter.name, std::move(*next));
  }
  if (next != rest.end()) {
    return Fail(Code::kInvalid, "unexpected argument \"{}\"; quote a text that has spaces",
                Excerpt(*next));
  }
  return arguments;
}

}  // namespace bulkhead::cli
