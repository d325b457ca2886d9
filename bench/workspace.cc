#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "bench/commands.h"
#include "bench/machine.h"
#include "bench/measures.h"
#include "bench/options.h"
#include "bench/test_broker.h"

namespace bulkhead::bench {
namespace {

constexpr uint64_t kAgents = 5;

// Half of the size is files that do not compress, and half is their history, in one pack.
constexpr std::string_view kMaker = R"(
agents:
  maker:
    sandbox: local
    files: []
    env: {{REPOSITORY: {}, BYTES: {}}}
    run: |
      set -e
      mkdir -p "$REPOSITORY/data" && cd "$REPOSITORY"
      head -c "$BYTES" /dev/urandom | split -a 5 -b 64K - data/
      echo original > README
      touch -d yesterday README data/*
      git init -q && git -c core.compression=0 -c core.bigFileThreshold=1 add .
      git -c gc.auto=0 commit -qm first
      sync -f .
      agentlink send operator done
)";

// Each finds the tree clean, and then that its own commit is the only one on top.
constexpr std::string_view kTeam = R"sh(
agents:
  coder:
    replicas: {}
    files: []
    workspace: {{from: {}}}
    run: |
      set -e
      changes=$(git status --porcelain) && test -z "$changes"
      cp data/aaaaa again && git add again
      echo "$AGENTLINK_NAME" >> README && git -c gc.auto=0 commit -qam edit
      test "$(git rev-list --count HEAD) $(wc -l < README)" = '2 2'
      agentlink send operator done
      exec sleep infinity
)sh";

struct WorkspaceReport {
  std::string ToString() const {
    return Format(
        "{} agents on a repository of {}, until each has run `git status` and committed\n\n"
        "first session: {:.2f} s\nnext session:  {:.2f} s\nafter an edit: {:.2f} s\n"
        "disk:          {}, which is {:.2f} copies\n",
        agents, FormatSize(repository_bytes), first_s, next_s, edited_s, FormatSize(used_bytes),
        copies);
  }

  uint64_t agents = kAgents;
  uint64_t repository_bytes = 0;
  double first_s = 0;
  double next_s = 0;
  double edited_s = 0;
  uint64_t used_bytes = 0;
  double copies = 0;
  MachineInfo machine = MachineInfo::Describe();

  BH_FIELDS(agents, repository_bytes, first_s, next_s, edited_s, used_bytes, copies, machine)
};

Result<double> SecondsToStart(TestBroker& test_broker, const std::string& topology) {
  BH_ASSIGN(const Clock::duration taken, test_broker.TimeUp(topology, kAgents));
  return Seconds(taken);
}

Result<int> Workspace(const cli::Arguments& arguments) {
  BH_ASSIGN(const uint64_t size, SizeOf(arguments, "2GB"));
  BH_ASSIGN(const std::unique_ptr<TestBroker> test_broker, TestBroker::Start());
  const fs::path repository = test_broker->scratch() / "repository";
  const std::string quoted = QuoteJson(repository.native());
  BH_TRY(test_broker->TimeUp(Format(kMaker, quoted, size / 2), 1));
  WorkspaceReport report;
  report.repository_bytes = DiskUse(repository);

  const uint64_t before = DiskUse(test_broker->scratch());
  const std::string team = Format(kTeam, kAgents, quoted);
  BH_ASSIGN(report.first_s, SecondsToStart(*test_broker, team));
  BH_ASSIGN(report.next_s, SecondsToStart(*test_broker, team));
  BH_TRY(ReplaceFile(repository / "README", "original\n", /*sync=*/false));
  BH_ASSIGN(report.edited_s, SecondsToStart(*test_broker, team));
  report.used_bytes = std::max(DiskUse(test_broker->scratch()), before) - before;
  report.copies = Rounded(static_cast<double>(report.used_bytes) / report.repository_bytes);

  BH_ASSIGN(const std::string original, ReadFile(repository / "README", kKiB));
  if (original != "original\n") return Error{Code::kFailed, "an agent changed the original"};
  return cli::ZeroOrError(PrintReport(arguments, report));
}

}  // namespace

cli::Command WorkspaceCommand() {
  return {.name = "workspace",
          .summary = "Times five agents' start on one large repository, and measures their disk",
          .details = "Checks that each sees only its own commit. It needs twice SIZE of disk.",
          .example = "bulkhead-bench workspace --size 500MB",
          .parameters = {cli::Parameter::Option("--size", "SIZE", "Of the repository (2GB)"),
                         JsonParameter()},
          .run = Workspace};
}

}  // namespace bulkhead::bench
