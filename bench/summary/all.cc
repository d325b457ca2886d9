#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/fd.h"
#include "base/format.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/options.h"

namespace bulkhead::bench {
namespace {

// One part of the default run. `compare` matches parts by `command`.
struct BenchmarkRun {
  std::string_view command;
  std::string_view usual;  // How much of it fits in about two minutes with the rest.
  std::string_view quick;
};

constexpr std::array kRuns{
    BenchmarkRun{"roundtrip", "", "--count 20 --repeats 2"},
    BenchmarkRun{"roundtrip --free", "--count 1000", "--count 5 --repeats 1"},
    BenchmarkRun{"roundtrip --rate 2000", "--count 400", "--count 5 --repeats 1"},
    BenchmarkRun{"roundtrip --durability disk", "", "--count 5 --repeats 1"},
    BenchmarkRun{"throughput", "--count 16000 --repeats 3", "--count 200 --repeats 1"},
    BenchmarkRun{"throughput --durability disk", "--count 8000 --repeats 2",
                 "--count 80 --repeats 1"},
    BenchmarkRun{"fairness", "--repeats 2 --artifact 128MiB",
                 "--count 10 --repeats 1 --artifact 1MiB"},
    BenchmarkRun{"start", "", "--count 1"},
    BenchmarkRun{"exec", "", "--count 1"},
    BenchmarkRun{"artifact --only tree", "--count 1 --files 5000", "--count 1 --files 10"},
    BenchmarkRun{"artifact --only file --free", "--count 1 --size 256MiB", "--count 1 --size 2MiB"},
    BenchmarkRun{"scale", "--sandboxes 300 --count 10 --idle 2s",
                 "--sandboxes 11 --count 10 --idle 100ms"},
};

std::vector<std::string> WordsOf(const BenchmarkRun& part, const cli::Arguments& arguments) {
  std::vector<std::string> words = SplitSkippingEmpty(
      Format("{} {}", part.command, arguments.Has("--quick") ? part.quick : part.usual), ' ');
  if (arguments.Has("--json")) words.emplace_back("--json");
  if (arguments.Has("--svg") && &part == &kRuns.front()) {
    words.insert(words.end(), {"--svg", arguments.Text("--svg")});
  }
  return words;
}

// Each part is a process, since it pins itself and has its own home. A request to stop is passed
// on, and waited for, so that the part can tidy up. Says whether it succeeded.
Result<bool> RunPart(std::vector<std::string> words, int output) {
  words.insert(words.begin(), ProgramFolder() / "bulkhead-bench");
  const std::vector<char*> argv = NullTerminated(words);
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGCHLD}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, &before);
  const pid_t child = fork();
  if (child < 0) return FailErrno("cannot fork");
  if (child == 0) {
    sigprocmask(SIG_SETMASK, &before, nullptr);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    dup2(output, STDOUT_FILENO);
    execv(argv.front(), argv.data());
    perror(argv.front());
    _exit(127);
  }
  bool interrupted = false;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const int number = sigwaitinfo(&signals, nullptr);
    if (number == SIGCHLD || number < 0) continue;
    interrupted = true;
    kill(child, SIGTERM);
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (interrupted) return Error{Code::kCancelled, ""};
  return status == 0;
}

Result<int> RunAll(const cli::Arguments& arguments) {
  const bool json = arguments.Has("--json");
  std::string runs;
  bool sound = true;
  for (const BenchmarkRun& part : kRuns) {
    if (json) {
      cli::Note(part.command);
    } else {
      BH_TRY(
          cli::PrintLine(Format("{}== {}\n", &part == &kRuns.front() ? "" : "\n", part.command)));
    }
    const Fd captured(memfd_create("report", MFD_CLOEXEC));
    BH_ASSIGN(const bool succeeded,
              RunPart(WordsOf(part, arguments), json ? captured.get() : STDOUT_FILENO));
    sound = sound && succeeded;
    lseek(captured.get(), 0, SEEK_SET);
    BH_ASSIGN(std::string report, ReadAll(captured.get(), kMiB));
    if (report.ends_with('\n')) report.pop_back();
    runs += Format(R"({}{{"name":"{}","report":{}}})", runs.empty() ? "" : ",", part.command,
                   succeeded ? report : "null");
  }
  if (json) {
    BH_TRY(cli::PrintLine(
        Format(R"({{"runs":[{}],"machine":{}}})", runs, cli::ToJson(MachineInfo::Describe()))));
  }
  return sound ? 0 : 1;
}

}  // namespace

cli::Command AllCommand() {
  using cli::Parameter;
  return {.name = "all",
          .summary = "The default: the main benchmarks in turn, in about two minutes",
          .details = "If one fails, the rest still run, and it exits with 1.",
          .example = "bulkhead-bench --json --svg latency.svg > before.json",
          .parameters = {Parameter::Flag("--quick", "Too little of each to measure, as a check"),
                         Parameter::Option("--svg", "FILE", "Draw the round trip's latency"),
                         JsonParameter()},
          .run = RunAll};
}

}  // namespace bulkhead::bench
