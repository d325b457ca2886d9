#include "base/cli/parser.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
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

int ValueCount(const Parameter& option) {
  return 1 + static_cast<int>(std::ranges::count(option.value, ' '));
}

// "-", "-5" and "- a list item" do not.
bool LooksLikeOption(std::string_view word) {
  const size_t dashes = word.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) &&
         std::isalpha(static_cast<unsigned char>(word[dashes])) != 0;
}

// One to which CLI11 gives no meaning.
bool IsPlain(std::string_view word) { return !word.starts_with('-') && word != "++"; }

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

// CLI11's complaints about a value start with the option's name.
Error Reword(const Command& command, const std::string& complaint) {
  for (const Parameter& option : command.parameters) {
    if (!IsOption(option)) continue;
    const std::string_view name = LongName(option);
    if (option.kind == Kind::kOption && complaint.starts_with(Format("{}:", name))) {
      return Fail(Code::kInvalid, "{} must be followed by {}", name, option.value);
    }
    if (option.kind == Kind::kFlag && complaint.starts_with(Format("{} ", name.substr(2)))) {
      return Fail(Code::kInvalid, "{} takes no value", name);
    }
  }
  return {Code::kInvalid, complaint};
}

void Declare(CLI::App& app, const Parameter& option) {
  const std::string name(option.name);
  if (option.kind == Kind::kFlag) {
    app.add_flag(name)->disable_flag_override();
  } else {
    app.add_option(name)->type_size(ValueCount(option))->allow_extra_args(false)->take_all();
  }
}

// Newer versions of CLI11 read a value such as "[1,2]" or "[[11]]" as a list or an escape. A NUL,
// which no argument can hold, hides the bracket at its end.
std::string HideBracket(const std::string& word) {
  return word.ends_with(']') ? word + '\0' : word;
}

std::string ShowBracket(const std::string& word) {
  return word.substr(0, word.size() - (word.ends_with('\0') ? 1 : 0));
}

// CLI11 reads the options only, and the other words are returned: as positionals, it would take
// some bodies, such as "[1,2]", apart.
Result<Words> ReadOptions(const Command& command, std::span<const std::string> words,
                          Arguments& arguments) {
  // Setting CLI11 up is a twentieth of a whole `agentlink send`.
  if (std::ranges::all_of(words, IsPlain)) return Words(words.begin(), words.end());
  CLI::App app;
  app.allow_extras();
  try {
    for (const Parameter& parameter : command.parameters) {
      if (IsOption(parameter)) Declare(app, parameter);
    }
    Words reversed(words.size());
    std::ranges::transform(words, reversed.rbegin(), HideBracket);
    app.parse(std::move(reversed));
    for (const Parameter& parameter : command.parameters) {
      if (!IsOption(parameter)) continue;
      const std::string name(LongName(parameter));
      const Words& values = app.get_option(name)->results();
      if (parameter.kind == Kind::kOption && !parameter.repeated &&
          std::ssize(values) > ValueCount(parameter)) {
        return Fail(Code::kInvalid, "{} is given more than once", name);
      }
      for (const std::string& value : values) arguments.Add(name, ShowBracket(value));
    }
  } catch (const CLI::CallForHelp&) {
    arguments.Add("--help", "");
    return Words();
  } catch (const CLI::Error& error) {
    return Reword(command, error.what());
  }
  Words rest = app.remaining();
  std::ranges::transform(rest, rest.begin(), ShowBracket);
  const auto unknown = std::ranges::find_if(rest, LooksLikeOption);
  if (unknown != rest.end()) return UnknownOption(command, *unknown);
  return rest;
}

}  // namespace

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
