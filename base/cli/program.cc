// Finds the command that the user named, and runs it.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/cli/command.h"
#include "base/cli/help.h"
#include "base/cli/output.h"
#include "base/cli/parser.h"
#include "base/format.h"
#include "base/text.h"
#include "base/version.h"

namespace bulkhead::cli {
namespace {

using CommandLine = std::span<const std::string>;

// Or the broker's socket would take the number of a closed stdout, and be sent a body. Each is
// opened the wrong way round, so that using it still fails.
void OccupyStandardDescriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

const Command* Find(const Program& program, std::string_view name) {
  const auto found = std::ranges::find(program.commands, name, &Command::name);
  return found == program.commands.end() ? nullptr : &*found;
}

// The words that may follow `prefix`, which is empty or a group's name and a space.
std::vector<std::string> NextWords(const Program& program, std::string_view prefix) {
  std::vector<std::string> words;
  for (const Command& command : program.commands) {
    if (!command.name.starts_with(prefix)) continue;
    std::string word = command.name.substr(prefix.size());
    word.resize(std::min(word.size(), word.find(' ')));
    if (std::ranges::find(words, word) == words.end()) words.push_back(std::move(word));
  }
  return words;
}

Result<int> Show(std::string_view text) {
  BH_TRY(Print(text));
  return 0;
}

Result<int> RunCommand(const Program& program, const Command& command, CommandLine words) {
  const Result<Arguments> arguments = Parse(command, words);
  if (!arguments) {
    return Fail(Code::kInvalid, "{}\nUsage: {}\nSee `{} {} --help`.", arguments.error().message,
                Usage(program, command), program.name, command.name);
  }
  if (arguments->Has("--help")) return Show(CommandHelp(program, command));
  return command.run(*arguments);
}

// For words that name no command of `group`, or with no group none of the program's.
Result<int> Explain(const Program& program, const std::string& group, CommandLine words) {
  if (words.empty()) {
    Note(ProgramHelp(program, group));
    return ExitCodeFor(Code::kInvalid);
  }
  if (words[0] == "--help" || words[0] == "-h") return Show(ProgramHelp(program, group));
  const std::string prefix = group.empty() ? "" : group + " ";
  const std::vector<std::string> known = NextWords(program, prefix);
  return Fail(Code::kInvalid, "{} has no command \"{}{}\"{}; it has: {}{}", program.name, prefix,
              Excerpt(words[0]), DidYouMean(words[0], known), prefix, Join(known));
}

Result<int> Dispatch(const Program& program, std::vector<std::string> arguments) {
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.resize(std::min<size_t>(arguments.size(), 2));
    arguments.emplace_back("--help");
  }
  const CommandLine words = arguments;
  if (words.empty()) return Explain(program, "", words);
  if (words[0] == "--version") return Show(Format("{} {}\n", program.name, Version()));
  if (words[0] == "--manual") return Show(Manual(program));
  if (words[0] == "--complete") return Show(Complete(program, words.subspan(1)));
  if (const Command* command =
          words.size() > 1 ? Find(program, words[0] + " " + words[1]) : nullptr) {
    return RunCommand(program, *command, words.subspan(2));
  }
  if (const Command* command = Find(program, words[0])) {
    return RunCommand(program, *command, words.subspan(1));
  }
  if (NextWords(program, words[0] + " ").empty()) return Explain(program, "", words);
  return Explain(program, words[0], words.subspan(1));
}

}  // namespace

int Run(const Program& program, int argc, char** argv) {
  OccupyStandardDescriptors();
  std::signal(SIGPIPE, SIG_IGN);
  const Result<int> code = Dispatch(program, {argv + std::min(argc, 1), argv + argc});
  if (code) return *code;
  if (!code.error().message.empty()) NoteError(code.error());
  return ExitCodeFor(code.error().code);
}

}  // namespace bulkhead::cli
