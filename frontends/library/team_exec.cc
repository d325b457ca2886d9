#include "agentlink/channel/channel.h"
#include "base/format.h"
#include "base/units.h"
#include "frontends/library/team.h"
#include "protocol/control/sandbox_calls.h"

namespace bulkhead {
namespace {

constexpr size_t kInputPiece = 64 * kKiB;

// Keeps a write and a read in flight together, since a command may print before it reads on.
Result<void> Converse(agentlink::Channel& line, const std::string& exec, const ExecOptions& options,
                      ExecResult& result) {
  std::string_view input = options.input;
  const auto write = [&] {
    const std::string_view piece = input.substr(0, kInputPiece);
    input.remove_prefix(piece.size());
    return line.Start(control::ExecWrite{exec, {std::string(piece)}, input.empty()});
  };
  agentlink::CallId writing = write();
  line.Start(control::ExecRead{exec});
  while (true) {
    BH_ASSIGN(const std::optional<agentlink::Answered> answered, line.Next());
    if (!answered) continue;
    if (answered->call == writing) {
      // A command need not read all its input.
      if (!answered->failure && !input.empty()) writing = write();
      continue;
    }
    BH_ASSIGN(const auto read, answered->As<control::ExecRead::Answer>());
    result.out += read.out.data;
    result.err += read.err.data;
    if (result.out.size() + result.err.size() > options.max_output) {
      return Fail(Code::kTooLarge, "the command was killed for printing over {} (max_output)",
                  FormatSize(options.max_output));
    }
    result.exit_code = read.exit_code.value_or(0);
    if (read.timed_out) {
      return Error{Code::kTimeout,
                   "the command was killed at its timeout; last_exec() has what it printed"};
    }
    if (read.exit_code) return {};
    line.Start(control::ExecRead{exec});
  }
}

}  // namespace

Result<ExecResult> Team::Exec(const std::string& agent, const std::vector<std::string>& argv,
                              const ExecOptions& options) {
  last_exec_ = {};
  control::Exec exec{.agent = agent};
  if (options.timeout) exec.kill_after_ms = std::max(*options.timeout, Duration(1));
  for (const std::string& word : argv) exec.argv.push_back({word});
  // A command ends with its connection, so it cannot outlast this call.
  BH_ASSIGN(const auto line, OpenChannel());
  BH_ASSIGN(const auto started, line->Call(exec));
  BH_TRY(Converse(*line, started.exec, options, last_exec_));
  return std::exchange(last_exec_, {});
}

}  // namespace bulkhead
