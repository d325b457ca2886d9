#pragma once

// Describes a program as a table of commands, from which its parsing, help, man page and completion
// all come. A command is plain data, so listing one costs nothing.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/time.h"

namespace bulkhead::cli {

// One option or positional of a command. Its texts must be literals.
struct Parameter {
  enum class Kind { kFlag, kOption, kPositional, kTrailing };

  // An option's name is "--json", or "-f,--follow", which Arguments knows as "--follow". It
  // takes as many values as `value` has words.
  static Parameter Flag(std::string_view name, std::string_view help);
  static Parameter Option(std::string_view name, std::string_view value, std::string_view help);
  static Parameter Positional(std::string_view name, std::string_view help);  // Required.
  // A command to run: all that follows "--", or else the words that are left over.
  static Parameter Trailing(std::string_view name, std::string_view help);

  Parameter Optional() const;  // For a positional.
  Parameter Repeated() const;  // For an option, or the last positional.

  Kind kind = Kind::kFlag;
  std::string_view name;
  std::string_view value;
  std::string_view help;
  bool required = false;
  bool repeated = false;
};

// What the user gave, by the parameter's name: "--key", "TO". Errors name the parameter.
class Arguments {
 public:
  void Add(std::string_view name, std::string value);

  bool Has(std::string_view name) const;
  const std::string& Text(std::string_view name) const;  // Empty when it was not given.
  std::optional<std::string> Find(std::string_view name) const;
  const std::vector<std::string>& List(std::string_view name) const;

  Result<std::optional<Duration>> FindDuration(std::string_view name) const;
  Result<std::optional<uint64_t>> FindNumber(std::string_view name) const;

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
};

Result<uint64_t> ParseNumber(std::string_view name, std::string_view text);

struct Command {
  std::string name;          // Two words make it one of a group: "board get".
  std::string_view summary;  // One line, for the list of commands.
  std::string_view details;  // More for --help, if there is more to say.
  std::string example;       // Whole command lines.
  std::vector<Parameter> parameters;
  // Gives the exit code. An error is printed, and exits with ExitCodeFor its code.
  std::function<Result<int>(const Arguments&)> run;
};

// What `run` gives for a command whose last step came to `result`.
template <class T>
Result<int> ZeroOrError(const Result<T>& result) {
  return result ? Result<int>(0) : result.error();
}

struct Program {
  std::string_view name;
  std::string_view summary;
  std::vector<Command> commands;  // In the order of --help.
  std::string_view footer;
  // For completion, if it is set: the values that a positional may have, after those `given`.
  std::function<std::vector<std::string>(std::string_view name, const Arguments& given)> suggest;
};

// Runs the command that `argv` names, or answers --help, --version, --manual or --complete, and
// gives the exit code. From here on SIGPIPE is ignored, so a closed pipe is an error like others.
int Run(const Program& program, int argc, char** argv);

}  // namespace bulkhead::cli
