#include "frontends/library/team.h"

#include <unistd.h>

#include <cstdio>
#include <exception>

#include "base/format.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/library/control.h"
#include "frontends/library/inputs.h"
#include "protocol/control/sandbox_calls.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead {
namespace {

using agentlink::Channel;

// `read` fills in the rest of the source that it is given, and reads that.
Result<control::Up> UpCall(
    const UpOptions& options,
    const std::function<Result<topologies::Topology>(const Limits&, topologies::Source&)>& read) {
  BH_ASSIGN(const Config config, LoadConfig());
  // If there is none, Start says so.
  const Result<client::Launcher> launcher = client::Launcher::FindBeside(options.program);
  providers::Catalog catalog(config, launcher ? launcher->broker_program().parent_path() : "");
  topologies::Source source{.params = options.params, .catalog = &catalog};
  BH_ASSIGN(source.sandbox, client::SandboxOption(options.sandbox));
  BH_ASSIGN(const topologies::Topology topology, read(config.limits, source));
  control::Up up{.topology = client::ForBroker(source, catalog.providers())};
  BH_ASSIGN(up.secrets, client::SecretsFor(topology, catalog.providers(), options.secrets));
  return up;
}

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

struct Team::State {
  client::Launcher launcher;
  std::string name;
  std::string id;
  Ending ending = Ending::kLeave;
  std::vector<std::string> warnings;
  int exceptions = std::uncaught_exceptions();
};

Result<Team> Team::Up(const TopologyBuilder& topology, const UpOptions& options) {
  const auto read = [&](const Limits& limits, topologies::Source& source) {
    return topology.Read(options.params, limits, source);
  };
  BH_ASSIGN(control::Up up, UpCall(options, read));
  return Start(std::move(up), options);
}

Result<Team> Team::Up(const fs::path& file, const UpOptions& options) {
  const auto read = [&](const Limits& limits,
                        topologies::Source& source) -> Result<topologies::Topology> {
    BH_ASSIGN(const topologies::Source loaded, topologies::LoadSource(file, limits));
    source = {loaded.text, loaded.path, loaded.home, source.params, source.sandbox, source.catalog};
    return topologies::ReadAndCheckHost(source, limits);
  };
  BH_ASSIGN(control::Up up, UpCall(options, read));
  return Start(std::move(up), options);
}

Result<Team> Team::Up(const UpOptions& options) {
  if (!options.name) {
    return Error{Code::kInvalid, "give a topology, or the `name` of a session to resume"};
  }
  if (!options.params.empty() || options.sandbox) {
    return Error{Code::kInvalid, "`params` and `sandbox` need a topology"};
  }
  BH_TRY(secrets::CheckValues(options.secrets));
  return Start({.secrets = options.secrets}, options);
}

Result<Team> Team::Start(control::Up up, const UpOptions& options) {
  up.name = options.name;
  if (options.tied) {
    if (options.keep) return Error{Code::kInvalid, "a session that is `tied` cannot have `keep`"};
    const std::optional<ProcessId> self = IdentifyProcess(getpid());
    if (!self) return Error{Code::kFailed, "`tied` needs /proc, to identify this process"};
    up.owner = {self->pid, self->birth};
  }
  BH_ASSIGN(auto launcher, client::Launcher::FindBeside(options.program));
  BH_ASSIGN(auto channel, client::Connect(launcher));
  BH_ASSIGN(auto answer, channel->Call(up));
  channel->SetSession(answer.session.id);
  const Ending ending = options.keep || options.name ? Ending::kStop : Ending::kRemove;
  Team team(std::move(channel),
            std::make_unique<State>(State{std::move(launcher), answer.session.name,
                                          answer.session.id, ending, std::move(answer.warnings)}));

  std::vector<std::string> failures;
  for (const core::AgentInfo& agent : answer.session.agents) {
    if (client::CouldNotStart(agent)) failures.push_back(agent.name + ' ' + *agent.ended);
  }
  if (failures.empty()) return team;
  if (!answer.created) team.SetEnding(Ending::kLeave);  // The rest of it may be at work.
  return Error{Code::kFailed, Join(failures, "\n")};
}

Result<Team> Team::Connect(const std::string& name, const fs::path& program) {
  BH_ASSIGN(auto launcher, client::Launcher::FindBeside(program));
  BH_ASSIGN(auto channel, client::Connect(launcher, name));
  BH_ASSIGN(const auto found, channel->Call(control::Identify{}));
  channel->SetSession(found.session_id);
  return Team(std::move(channel),
              std::make_unique<State>(State{std::move(launcher), std::string(control::NameIn(name)),
                                            found.session_id}));
}

Team::Team(std::unique_ptr<Channel> channel, std::unique_ptr<State> state)
    : Client(std::move(channel)), state_(std::move(state)) {}

Team::Team(Team&& other) noexcept = default;

Team::~Team() {
  if (!state_) return;
  if (const Result<void> ended = End(); !ended) {
    std::fprintf(stderr, "bulkhead: cannot end session %s: %s\n", name().c_str(),
                 ended.error().message.c_str());
  }
}

const std::string& Team::name() const { return state_->name; }

const std::string& Team::id() const { return state_->id; }

const std::vector<std::string>& Team::warnings() const { return state_->warnings; }

void Team::SetEnding(Ending ending) { state_->ending = ending; }

Result<void> Team::End() {
  const Ending ending = std::exchange(state_->ending, Ending::kLeave);
  if (ending == Ending::kLeave) return {};
  const bool has_failed = std::uncaught_exceptions() > state_->exceptions;
  if (ending == Ending::kRemove && !has_failed) {
    BH_ASSIGN(const auto removal, channel().Call(control::Remove{.keep_unsaved = true}));
    if (removal.kept) std::fprintf(stderr, "bulkhead: %s\n", removal.kept->c_str());
    return {};
  }
  if (const Result<void> stopped = Down(); !stopped) {
    return stopped.error().code == Code::kNotFound ? Result<void>() : stopped;
  }
  if (ending == Ending::kStop) return {};
  const std::string advice = Format(
      "bulkhead: session {0} is stopped and kept: see `bulkhead logs {0}`, then "
      "`bulkhead rm {0}`\n",
      name());
  std::fputs(advice.c_str(), stderr);
  return {};
}

Result<std::unique_ptr<Channel>> Team::OpenChannel() const {
  return client::Connect(state_->launcher, id());
}

Result<core::SessionInfo> Team::Ps(bool usage) {
  BH_ASSIGN(auto answer, channel().Call(control::Ps{usage}));
  if (answer.sessions.empty()) return Fail(Code::kNotFound, "there is no session {}", name());
  return std::move(answer.sessions.front());
}

Result<EventStream> Team::Events(const EventOptions& options) {
  BH_ASSIGN(auto line, OpenChannel());
  return EventStream::Open(std::move(line), options);
}

Result<std::vector<LogPiece>> Team::Logs(const std::optional<std::string>& agent) {
  std::vector<LogPiece> pieces;
  for (control::Logs logs{.agent = agent};;) {
    BH_ASSIGN(auto page, channel().Call(logs));
    for (control::Output& output : page.output) {
      pieces.push_back({output.agent, output.stream, output.at, std::move(output.data.data)});
    }
    if (page.output.empty() || page.stopped) return pieces;
    logs.cursor = page.cursor;
  }
}

Result<std::vector<core::DeadLetter>> Team::DeadLetters() {
  std::vector<core::DeadLetter> letters;
  for (control::DeadList list;; list.after = letters.back().id) {
    BH_ASSIGN(auto page, channel().Call(list));
    if (page.letters.empty()) return letters;
    for (core::DeadLetter& letter : page.letters) letters.push_back(std::move(letter));
  }
}

Result<std::vector<core::PendingMessage>> Team::Approvals() {
  std::vector<core::PendingMessage> messages;
  for (control::Approvals list;; list.after = messages.back().id) {
    BH_ASSIGN(auto page, channel().Call(list));
    if (page.messages.empty()) return messages;
    for (core::PendingMessage& message : page.messages) messages.push_back(std::move(message));
  }
}

Result<std::vector<core::BudgetInfo>> Team::Budget(const core::BudgetLimits& limits,
                                                   std::optional<std::string> agent) {
  BH_ASSIGN(auto answer, channel().Call(control::SetBudget{limits, std::move(agent)}));
  return std::move(answer.budgets);
}

Result<std::string> Team::Snapshot(std::optional<std::string> name) {
  BH_ASSIGN(auto taken, channel().Call(snapshots::SnapshotTake{std::move(name)}));
  return std::move(taken.name);
}

Result<std::string> Team::Fork(std::optional<std::string> snapshot,
                               std::optional<std::string> name) {
  BH_ASSIGN(auto fork, channel().Call(snapshots::Fork{std::move(snapshot), std::move(name)}));
  return std::move(fork.name);
}

Result<void> Team::Restart(std::string agent, bool fresh) {
  return Tell(control::RestartAgent{std::move(agent), fresh});
}

Result<void> Team::Pause(std::optional<std::string> agent) {
  return Tell(control::Pause{std::move(agent)});
}

Result<void> Team::Resume(std::optional<std::string> agent) {
  return Tell(control::Resume{std::move(agent)});
}

Result<void> Team::Down() { return Tell(control::Down{}); }

Result<void> Team::Remove() { return Tell(control::Remove{}); }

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
