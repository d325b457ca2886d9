#include "broker/control/execs.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::control {
namespace {

Result<core::Place> PlaceOf(const core::Session& core, const Exec& exec) {
  if (exec.agent.has_value() == exec.message.has_value()) {
    return Error{Code::kInvalid, "name an agent or a message, and not both"};
  }
  if (exec.agent) return core.PlaceOfInstance(*exec.agent);
  BH_ASSIGN(const core::Place place, core.PlaceOfMessage(*exec.message));
  if (place.volume.empty()) {
    return Fail(Code::kNotFound,
                "the volume in which {} worked on {} is gone; `keep: failed` or `keep: always` on "
                "the agent keeps it",
                place.instance, exec.message->ToString());
  }
  // A later life of the same instance may be using the volume.
  const Result<core::Place> now = core.PlaceOfInstance(place.instance);
  return now && now->volume == place.volume ? *now : place;
}

}  // namespace

Execs::Running::~Running() {
  const auto owner = session.lock();
  if (owner && visit) owner->lives().Kill(*visit);
}

Result<Exec::Answer> Execs::Start(const std::shared_ptr<host::HostedSession>& session,
                                  const Exec& exec) {
  std::vector<std::string> argv;
  argv.reserve(exec.argv.size());
  for (const wire::Bytes& argument : exec.argv) argv.push_back(argument.data);
  if (argv.empty()) return Error{Code::kInvalid, "give the command to run in `argv`"};
  BH_ASSIGN(const core::Place place, PlaceOf(*session->core(), exec));

  const std::string name = RandomHex(8);
  Running& running = running_[name];
  running.session = session;
  if (!place.living) running.visit = session->lives().Visit(place);
  auto command = session->lives().Run(running.visit.value_or(place.life), std::move(argv));
  if (!command) {
    running_.erase(name);
    return command.error();
  }
  running.command = std::move(*command);
  return Exec::Answer{name};
}

Result<Execs::Running*> Execs::Find(const std::string& name) {
  const auto found = running_.find(name);
  if (found != running_.end()) return &found->second;
  return Error{Code::kNotFound, "the command has ended, or was killed when the broker restarted"};
}

Result<void> Execs::Write(ExecWrite write, const Responder& respond) {
  BH_ASSIGN(Running* const running, Find(write.exec));
  if (running->writer) return Error{Code::kInvalid, "wait for the last exec_write's answer"};
  running->writer = respond;
  running->command->Write(std::move(write.data.data), write.end,
                          [running] { (*std::exchange(running->writer, std::nullopt))(Empty{}); });
  return {};
}

Result<void> Execs::Read(const ExecRead& read, const Responder& respond) {
  BH_ASSIGN(Running* const running, Find(read.exec));
  if (std::exchange(running->reading, true)) {
    return Error{Code::kInvalid, "wait for the last exec_read's answer"};
  }
  running->command->Read([this, running, respond, name = read.exec](sandbox::ExecOutput output) {
    running->reading = false;
    const std::optional<int32_t> exit_code = output.exit_code;
    if (exit_code && running->writer) (*running->writer)(Empty{});
    respond(ExecRead::Answer{{std::move(output.out)}, {std::move(output.err)}, exit_code});
    if (exit_code) running_.erase(name);
  });
  return {};
}

}  // namespace bulkhead::control
