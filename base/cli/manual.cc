
#include <algorithm>
#include <cctype>

#include "base/cli/help.h"
#include "base/format.h"
#include "base/version.h"

namespace bulkhead::cli {
namespace {

// Lines that roff prints as they are, so that an example can be pasted into a shell.
std::string Roff(std::string_view text) {
  std::string roff;
  for (const char c : text) {
    if ((roff.empty() || roff.back() == '\n') && c == '.') roff += "\\&";
    switch (c) {
      case '\\':
        roff += "\\e";
        break;
      case '-':
        roff += "\\-";
        break;
      case '\'':
        roff += "\\(aq";
        break;
      case '`':
        roff += "\\(ga";
        break;
      case '~':
        roff += "\\(ti";
        break;
      case '^':
        roff += "\\(ha";
        break;
      default:
        roff += c;
    }
  }
  return roff;
}

// Each line of `text` is one.
std::string RoffParagraphs(std::string_view text) {
  std::string roff;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (!line.empty()) roff += Format(".PP\n{}\n", Roff(line));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return roff;
}

std::string RoffItem(std::string_view name, std::string_view help) {
  return Format(".TP\n\\fB{}\\fR\n{}\n", Roff(name), Roff(help));
}

std::string CommandSection(const Program& program, const Command& command) {
  std::string roff =
      Format(".SS {}\n\\fB{}\\fR\n.PP\n{}.\n{}", Roff(command.name), Roff(Usage(program, command)),
             Roff(command.summary), RoffParagraphs(command.details));
  std::vector<Parameter> parameters = command.parameters;
  std::ranges::stable_partition(parameters, [](const auto& one) { return one.name[0] != '-'; });
  for (const Parameter& parameter : parameters) {
    roff += RoffItem(Spelling(parameter), ParameterHelp(parameter));
  }
  return roff + Format(".PP\nExample:\n.RS 4\n.nf\n{}\n.fi\n.RE\n", Roff(command.example));
}

}  // namespace

std::string Manual(const Program& program) {
  std::string title(program.name);
  for (char& c : title) c = static_cast<char>(std::toupper(c));
  std::string roff = Format(".TH {} 1 \"\" \"Bulkhead {}\"\n.nh\n.ad l\n", title, Version());
  roff += Format(".SH NAME\n{} \\- {}\n", program.name, Roff(program.summary));
  roff += Format(".SH SYNOPSIS\n\\fB{}\\fR COMMAND [ARGUMENTS]\n.SH OPTIONS\n", Roff(program.name));
  roff += RoffItem("-h, --help", "List the commands, or after a command describe it");
  roff += RoffItem("--version", "Print the version");
  roff += RoffItem("--manual", "Print this page, in roff");
  roff += RoffItem("--complete WORD...", "For shells: print what the last word may become");
  roff += RoffParagraphs(program.footer) + ".SH COMMANDS\n";
  for (const Command& command : program.commands) roff += CommandSection(program, command);
  return roff +
         ".SH SEE ALSO\nThe pages in share/doc/bulkhead, under the same prefix as this one.\n";
}

}  // namespace bulkhead::cli
