#include "broker/control/execs.h"

#include "base/format.h"
#include "base/text.h"
#include "broker/sessions/volumes.h"
#include "protocol/link/words.h"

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

}  // namespace

Result<void> Execs::Do(const std::shared_ptr<sessions::HostedSession>& session, const Exec& exec,
                       const Responder& respond) {
  BH_TRY(CheckCommand(exec));
  // In a sandbox of its own, the command would be cut off as soon as mail started the replica.
  if (exec.agent && !exec.message) BH_TRY(session->Change(core::StartForCommand{*exec.agent}));
  BH_ASSIGN(const core::InstanceRef place, PlaceOf(*session, exec));
  const bool detach = exec.detach.value_or(false);
  if (detach && !place.living) return CannotDetach(place);
  session->lives().Enter(place, [place, exec, detach, respond, weak = std::weak_ptr(running_)](
                                    Result<sessions::Lives::Entry> entry) {
    if (!entry) return respond(entry.error());
    if (detach && entry->stay) return respond(CannotDetach(place));
    const auto running = weak.lock();
    if (!running) return;
    const std::string name = RandomHex(8);
    (*running)[name] = {std::move(entry->stay),
                        entry->life->Run(supervisor::AsStrings(exec.argv),
                                         {exec.terminal, exec.kill_after_ms, detach})};
    respond(Exec::Answer{.exec = name, .passing = place.volume.empty()});
  });
  return {};
}

Result<Execs::Running*> Execs::Find(const std::string& name) {
  const auto found = running_->find(name);
  if (found != running_->end()) return &found->second;
  return Error{Code::kNotFound, "the command has ended, or was killed when the broker restarted"};
}

Result<void> Execs::Do(ExecWrite write, const Responder& respond) {
  BH_ASSIGN(Running* const running, Find(write.exec));
  if (running->writer) return Error{Code::kInvalid, "wait for the last exec_write's answer"};
  running->writer = respond;
  running->command->Write(std::move(write.data.data), write.end, [running] {
    (*std::exchange(running->writer, std::nullopt))(wire::Empty{});
  });
  return {};
}

Result<void> Execs::Do(const ExecRead& read, const Responder& respond) {
  BH_ASSIGN(Running* const running, Find(read.exec));
  if (std::exchange(running->reading, true)) {
    return Error{Code::kInvalid, "wait for the last exec_read's answer"};
  }
  running->command->Read([this, running, respond, name = read.exec](sandbox::ExecOutput output) {
    running->reading = false;
    const std::optional<int32_t> exit_code = output.exit_code;
    if (exit_code && running->writer) (*running->writer)(wire::Empty{});
    respond(ExecRead::Answer{
        {std::move(output.out)}, {std::move(output.err)}, exit_code, output.timed_out});
    if (exit_code) running_->erase(name);
  });
  return {};
}

Result<void> Execs::Do(const ExecResize& resize, const Responder& respond) {
  BH_ASSIGN(Running* const running, Find(resize.exec));
  running->command->Resize(resize.size);
  respond(wire::Empty{});
  return {};
}

}  // namespace bulkhead::control
