#include "base/cli/help.h"

#include <algorithm>

#include "base/format.h"

namespace bulkhead::cli {
namespace {

using Kind = Parameter::Kind;
using Rows = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kWidth = 80;

// Breaks lines at spaces. The first line is already `indent` long, and the others are made so.
std::string Wrap(std::string_view text, size_t indent) {
  const size_t room = std::max(kWidth, indent + kWidth / 2) - indent;
  std::string wrapped;
  while (true) {
    size_t end = std::min(text.find('\n'), text.size());
    if (end > room) end = std::min({text.rfind(' ', room), text.find(' ', room), end});
    wrapped.append(text.substr(0, end)) += '\n';
    if (end + 1 >= text.size()) return wrapped;
    text.remove_prefix(end + 1);
    wrapped.append(indent, ' ');
  }
}

std::string Table(std::string_view title, const Rows& rows) {
  if (rows.empty()) return "";
  size_t width = 0;
  for (const auto& row : rows) width = std::max(width, row.first.size());
  std::string table = Format("\n{}:\n", title);
  for (const auto& [name, help] : rows) {
    table += Format("  {:{}}  {}", name, width, Wrap(help, width + 4));
  }
  return table;
}

}  // namespace

std::string Spelling(const Parameter& parameter) {
  std::string text(parameter.name);
  if (const size_t comma = text.find(','); comma != std::string::npos) text.insert(comma + 1, " ");
  if (parameter.kind == Kind::kOption) return Format("{} {}", text, parameter.value);
  return parameter.repeated ? text + "..." : text;
}

std::string ParameterHelp(const Parameter& parameter) {
  const bool repeatable = parameter.kind == Kind::kOption && parameter.repeated;
  return Format("{}{}", parameter.help, repeatable ? " (repeatable)" : "");
}

std::string Usage(const Program& program, const Command& command) {
  std::string positionals;
  std::string options;
  std::string trailing;
  for (const Parameter& parameter : command.parameters) {
    const std::string text = Spelling(parameter);
    if (parameter.kind == Kind::kPositional) {
      positionals += parameter.required ? " " + text : " [" + text + "]";
    } else if (parameter.kind == Kind::kTrailing) {
      trailing = parameter.required ? " -- " + text : " [-- " + text + "]";
    } else {
      options = " [OPTIONS]";
    }
  }
  return Format("{} {}{}{}{}", program.name, command.name, positionals, options, trailing);
}

std::string CommandHelp(const Program& program, const Command& command) {
  std::string help = Format("{}\nUsage: {}\n", Wrap(command.summary, 0), Usage(program, command));
  if (!command.details.empty()) help += "\n" + Wrap(command.details, 0);
  Rows positionals;
  Rows options;
  for (const Parameter& parameter : command.parameters) {
    const bool is_option = parameter.kind == Kind::kFlag || parameter.kind == Kind::kOption;
    (is_option ? options : positionals).emplace_back(Spelling(parameter), ParameterHelp(parameter));
  }
  options.emplace_back("-h, --help", "Print this help");
  help += Table("Arguments", positionals) + Table("Options", options) + "\nExample:\n  ";
  for (const char c : command.example) help += c == '\n' ? "\n  " : std::string(1, c);
  return help + "\n";
}

std::string ProgramHelp(const Program& program, std::string_view group) {
  const std::string prefix = group.empty() ? "" : Format("{} ", group);
  Rows commands;
  for (const Command& command : program.commands) {
    if (command.name.starts_with(prefix)) commands.emplace_back(command.name, command.summary);
  }
  std::string help = group.empty() ? Wrap(program.summary, 0) + "\n" : "";
  help += Format("Usage: {} {}COMMAND [ARGUMENTS]\n{}", program.name, prefix,
                 Table("Commands", commands));
  help += Format("\n`{} {}COMMAND --help` has its options and an example.\n", program.name, prefix);
  if (group.empty() && !program.footer.empty()) help += Wrap(program.footer, 0);
  return help;
}

}  // namespace bulkhead::cli
