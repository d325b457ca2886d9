
#include <algorithm>
#include <array>
#include <map>

#include "base/cli/help.h"
#include "base/cli/parser.h"
#include "base/format.h"

namespace bulkhead::cli {
namespace {

using Offers = std::map<std::string, std::string_view, std::less<>>;  // Words, with their help.

constexpr const char* kOfferFiles = "files\n";

std::string Offer(const Offers& offers, std::string_view typed) {
  std::string lines = "words\n";
  for (const auto& [word, help] : offers) {
    if (word.starts_with(typed)) lines += Format("{}\t{}\n", word, help.substr(0, help.find('\n')));
  }
  return lines;
}

bool NamesAPath(std::string_view placeholder) {
  constexpr auto kEndings = std::to_array({"FILE", "PATH", "DIR", "DEST", "SOURCE"});
  return std::ranges::any_of(kEndings, [&](auto* end) { return placeholder.ends_with(end); });
}

// Empty for a positional.
std::string_view LongSpelling(const Parameter& parameter) {
  return parameter.name.substr(std::min(parameter.name.find("--"), parameter.name.size()));
}

std::string CompleteArgument(const Program& program, const Command& command,
                             std::span<const std::string> before, std::string_view typed) {
  std::vector<const Parameter*> positionals;
  Offers options = {{"--help", "Print help"}};
  for (const Parameter& parameter : command.parameters) {
    if (parameter.name.starts_with('-')) {
      options.emplace(LongSpelling(parameter), parameter.help);
    } else {
      positionals.push_back(&parameter);
    }
  }

  Arguments given;
  auto next = positionals.begin();
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i] == "--") return kOfferFiles;
    if (const Parameter* option = FindOption(command, before[i])) {
      if (option->kind == Parameter::Kind::kFlag) continue;
      i += 1 + std::ranges::count(option->value, ' ');
      if (i >= before.size()) return NamesAPath(option->value) ? kOfferFiles : Offer({}, typed);
    } else if (next != positionals.end() && !before[i].starts_with("--")) {
      given.Add((*next)->name, before[i]);
      if (!(*next)->repeated && (*next)->kind != Parameter::Kind::kTrailing) ++next;
    }
  }

  if (typed.starts_with('-') || next == positionals.end()) return Offer(options, typed);
  const Parameter& wanted = **next;
  if (wanted.kind == Parameter::Kind::kTrailing || NamesAPath(wanted.name)) return kOfferFiles;
  Offers values;
  if (program.suggest) {
    for (std::string& value : program.suggest(wanted.name, given)) values[std::move(value)];
  }
  return Offer(values, typed);
}

}  // namespace

std::string Complete(const Program& program, std::span<const std::string> words) {
  const std::string_view typed = words.empty() ? std::string_view() : words.back();
  const auto before = words.first(words.empty() ? 0 : words.size() - 1);
  std::string spelled;
  for (size_t used = 1; used <= before.size(); ++used) {
    spelled += before[used - 1];
    const auto command = std::ranges::find(program.commands, spelled, &Command::name);
    if (command != program.commands.end()) {
      return CompleteArgument(program, *command, before.subspan(used), typed);
    }
    spelled += ' ';
  }

  if (before.empty() && typed.starts_with('-')) {
    return Offer({{"--help", "List the commands"}, {"--version", "Print the version"}}, typed);
  }
  Offers commands;
  for (const Command& command : program.commands) {
    if (!command.name.starts_with(spelled)) continue;
    const std::string rest = command.name.substr(spelled.size());
    const size_t space = rest.find(' ');
    commands[rest.substr(0, space)] =
        space == std::string::npos ? command.summary : "A group of commands";
  }
  return Offer(commands, typed);
}

}  // namespace bulkhead::cli
