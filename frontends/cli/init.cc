#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <vector>

#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/result.h"
#include "base/text.h"
#include "frontends/cli/commands.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

constexpr std::string_view kDefaultFile = "team.yaml";

constexpr std::string_view kTopology =
    R"(# Two agents, each in its own sandbox. Nothing crosses but along `links`.

lead: writer                # its exit ends the session
params: {greeting: Hello}   # set with --param greeting=Hi

agents:
  writer:
    # Any program can be an agent. `agentlink` is on its PATH, and is how it talks.
    run: agentlink ask editor "$GREETING from $AGENTLINK_NAME"
    env: {GREETING: {param: greeting}}
    # workspace: .          # its own copy of this folder, less what git ignores
    # tools: [python3]      # installs of the host's, read-only
    # limits: {memory: 512MiB, cpus: 1}

  editor:
    # `serve` runs a command for each message: the body is its stdin, and its stdout the answer.
    run: agentlink serve -- tr a-z A-Z

# Services are the only network. This one's key stays outside the sandboxes.
# services:
#   model:
#     url: https://api.example.org/v1
#     url_env: MODEL_URL
#     headers: {authorization: {secret: MODEL_API_KEY, prefix: "Bearer "}}

links:
  - writer -> editor
  # - writer -> model
)";

// The example in topologies/examples/coding, which `init --agent` writes.
struct CodingTeam {
  struct Companion {
    std::string_view name;
    std::string_view text;
  };

  // `program` is claude, codex or gemini.
  static Result<CodingTeam> Of(std::string_view program) {
    const std::vector<Companion> files = {
#include "coding_team_files.inc"
    };
    CodingTeam team;
    std::vector<std::string> programs;
    for (const Companion& file : files) {
      if (!file.name.ends_with(".yaml")) {
        team.companions.push_back(file);
      } else if (programs.emplace_back(file.name.substr(0, file.name.find('.'))) ==
                 topologies::LowerCase(program)) {
        team.topology = file.text;
      }
    }
    if (!team.topology.empty()) return team;
    return Fail(Code::kInvalid, "--agent: \"{}\" is not a choice{}; the choices are: {}",
                Excerpt(program), DidYouMean(program, programs), Join(programs));
  }

  std::string_view topology;
  std::vector<Companion> companions;  // The files that go beside it.
};

// As one argument that a shell leaves alone, and that is no option.
std::string ShellWord(const std::string& path) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
  std::string word = path.starts_with('-') ? "./" : "";
  if (path.find_first_not_of(kPlain) == std::string::npos) return word + path;
  for (const char c : path) word += c == '\'' ? "'\\''" : std::string(1, c);
  return Format("'{}'", word);
}

// False if the file exists.
Result<bool> CreateWith(const fs::path& path, std::string_view text) {
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file && errno == EEXIST) return false;
  if (!file) return Error{Code::kInvalid, FailErrno("cannot create {}", path.native()).message};
  if (const Result<void> written = WriteAll(file.get(), text); !written) {
    unlink(path.c_str());
    return Fail(written.error().code, "{}: {}", path.native(), written.error().message);
  }
  return true;
}

Result<int> Init(const Arguments& arguments) {
  fs::path path = arguments.Find("FILE").value_or(std::string(kDefaultFile));
  if (std::error_code error; fs::is_directory(path, error)) path /= kDefaultFile;
  CodingTeam team{.topology = kTopology};
  if (arguments.Has("--agent")) {
    BH_ASSIGN(team, CodingTeam::Of(arguments.Text("--agent")));
  }
  BH_ASSIGN(const bool created, CreateWith(path, team.topology));
  if (!created) {
    return Fail(Code::kInvalid,
                "{} exists, and is left as it is; name a new file: bulkhead init FILE",
                path.native());
  }
  for (const CodingTeam::Companion& companion : team.companions) {
    const fs::path beside = path.parent_path() / companion.name;
    BH_ASSIGN(const bool is_new, CreateWith(beside, companion.text));
    Note(is_new ? "wrote " + beside.native() : beside.native() + " exists, and is used as it is");
  }
  BH_TRY(PrintLine(Printable(path.native())));
  Note(
      Format("see what it allows:  bulkhead check {0}\n"
             "run it:              bulkhead run {0}{1}",
             ShellWord(path), arguments.Has("--agent") ? " 'YOUR TASK'" : ""));
  return 0;
}

}  // namespace

Command InitCommand() {
  return {.name = "init",
          .summary = "Write a small working topology to start from",
          .details = "Prints the file's path. It never replaces a file.",
          .example =
              "bulkhead init\n"
              "bulkhead run team.yaml",
          .parameters = {Parameter::Positional("FILE", "Where; by default team.yaml").Optional(),
                         Parameter::Option("--agent", "PROGRAM",
                                           "Write a coding team of claude, codex or gemini")},
          .run = Init};
}

}  // namespace bulkhead::cli
