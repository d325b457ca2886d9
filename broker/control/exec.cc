#include "base/format.h"
#include "base/text.h"
#include "broker/control/handlers.h"
#include "broker/sessions/volumes.h"
#include "protocol/link/command_io.h"

namespace bulkhead::control {
namespace {

Result<core::InstanceRef> PlaceOf(sessions::HostedSession& session, const Exec& exec) {
  const core::SessionView& core = *session.view();
  if (exec.agent.has_value() == exec.message.has_value()) {
    return Error{Code::kInvalid, "name an agent or a message, and not both"};
  }
  if (exec.agent) return sessions::PlaceOfName(session, *exec.agent);
  BH_ASSIGN(const core::InstanceRef place, core.PlaceOfMessage(*exec.message));
  if (place.volume.empty()) {
    return Fail(Code::kNotFound,
                "the volume in which {} worked on {} is gone; `keep: failed` or `keep: always` on "
                "the agent keeps it",
                place.instance, exec.message->ToString());
  }
  // A later life of the same instance may be using the volume.
  const Result<core::InstanceRef> now = core.PlaceOfInstance(place.instance);
  return now && now->volume == place.volume ? *now : place;
}

Result<void> CheckCommand(const Exec& exec) {
  if (exec.argv.empty() != exec.shell.value_or(false)) {
    return Error{Code::kInvalid, "give either the command to run in `argv`, or `shell`"};
  }
  if (exec.detach.value_or(false) && (exec.terminal || exec.argv.empty())) {
    return Error{Code::kInvalid, "a detached command cannot have a terminal, or be a shell"};
  }
  if (exec.kill_after_ms && *exec.kill_after_ms <= Duration()) {
    return Error{Code::kInvalid, "a command's timeout must be more than 0"};
  }
  return {};
}

Error CannotDetach(const core::InstanceRef& place) {
  return Fail(Code::kStopped,
              "{} is not running, and a detached command lasts only as long as the agent's life; "
              "start the agent, or run the command attached",
              place.instance);
}

Result<RunningExec*> FindExec(const OperatorCall& call, const std::string& name) {
  const auto found = call.connection->execs.find(name);
  if (found != call.connection->execs.end()) return found->second.get();
  return Error{Code::kNotFound, "the command has ended, or was killed when the broker restarted"};
}

}  // namespace

struct RunningExec {
  std::optional<sessions::Reservation> visit;
  std::unique_ptr<sandbox::SandboxCommand> command;
  std::optional<Promise<>> input_taken;  // While an exec_write waits.
  bool is_reading = false;
};

Answering<Exec> Handle(OperatorCall& call, const Exec& exec) {
  const sessions::Directory::Session& session = call.session;
  BH_CO_TRY(CheckCommand(exec));
  // In a sandbox of its own, the command would be cut off as soon as mail started the replica.
  if (exec.agent && !exec.message) BH_CO_TRY(session->Change(core::StartForCommand{*exec.agent}));
  BH_CO_ASSIGN(const core::InstanceRef place, PlaceOf(*session, exec));
  const bool detach = exec.detach.value_or(false);
  if (detach && !place.living) co_return CannotDetach(place);
  BH_CO_ASSIGN(sessions::Lives::EnteredBox entry, co_await session->lives().Enter(place));
  if (detach && entry.visit) co_return CannotDetach(place);
  auto command =
      entry.box->Run(supervisor::AsStrings(exec.argv), {exec.terminal, exec.kill_after_ms, detach});
  const std::string name = RandomHex(8);
  call.connection->execs[name] =
      std::make_shared<RunningExec>(RunningExec{std::move(entry.visit), std::move(command)});
  co_return Exec::Answer{.exec = name, .passing = place.volume.empty()};
}

Task<Result<void>> Handle(OperatorCall& call, ExecWrite& write) {
  BH_CO_ASSIGN(RunningExec* const open, FindExec(call, write.exec));
  if (open->input_taken) co_return Error{Code::kInvalid, "wait for the last exec_write's answer"};
  const Promise<> taken = open->input_taken.emplace();
  open->command->Write(std::move(write.data.data), write.end, taken);
  co_await taken;
  open->input_taken.reset();
  co_return {};
}

Answering<ExecRead> Handle(OperatorCall& call, const ExecRead& read) {
  BH_CO_ASSIGN(RunningExec* const open, FindExec(call, read.exec));
  if (std::exchange(open->is_reading, true)) {
    co_return Error{Code::kInvalid, "wait for the last exec_read's answer"};
  }
  const Promise<sandbox::ExecOutput> more;
  open->command->Read(more);
  sandbox::ExecOutput output = co_await more;
  open->is_reading = false;
  if (output.exit_code) {
    if (open->input_taken) open->input_taken->Set();
    call.connection->execs.erase(read.exec);
  }
  co_return ExecRead::Answer{
      {std::move(output.out)}, {std::move(output.err)}, output.exit_code, output.timed_out};
}

Result<void> Handle(OperatorCall& call, const ExecResize& resize) {
  BH_ASSIGN(RunningExec* const open, FindExec(call, resize.exec));
  open->command->Resize(resize.size);
  return {};
}

}  // namespace bulkhead::control
