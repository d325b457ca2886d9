#include "frontends/web/socket_commands.h"

#include "frontends/web/relaying.h"

namespace bulkhead::web {
namespace {

struct ExecInput {
  std::optional<std::string> data;
  std::optional<std::string> data_base64;
  bool end = false;

  BH_FIELDS(data, data_base64, end)
};

OperationResult OutcomeOfRead(const control::ExecRead::Answer& read) {
  OperationResult outcome{.more = !read.exit_code};
  outcome.fields.Add("out", wire::Body::Of(read.out.data));
  outcome.fields.Add("err", wire::Body::Of(read.err.data));
  if (read.exit_code) {
    outcome.fields.Add("exit_code", *read.exit_code);
    outcome.fields.Add("timed_out", read.timed_out);
  }
  return outcome;
}

}  // namespace

Result<control::Exec> PrepareExec(const WebCaller& caller, const ExecRequest& request) {
  BH_TRY(caller.NeedToSee(request.agent));
  control::Exec exec{.agent = request.agent,
                     .argv = request.argv,
                     .shell = request.shell,
                     .kill_after_ms = request.timeout_ms};
  if (request.terminal) exec.terminal = {*request.terminal, "xterm-256color"};
  return exec;
}

Result<void> SocketCommands::Start(const OperationCall& call, uint64_t id,
                                   const PackedFields& fields) {
  BH_TRY(call.caller.Need(ExecToEnd::kOp.tokens));
  BH_ASSIGN(const auto request, fields.As<ExecRequest>());
  BH_ASSIGN(const control::Exec exec, PrepareExec(call.caller, request));
  RelayWith(call, exec, [this, call, id](const Answered& answered) -> Result<void> {
    BH_ASSIGN(const auto started, answered.As<control::Exec::Answer>());
    running_[id] = std::make_shared<Running>(Running{started.exec});
    Read(call, id);
    return Deliver(call, OutcomeOfRead({}));
  });
  return {};
}

void SocketCommands::Read(const OperationCall& call, uint64_t id) {
  call.caller.Start(
      control::ExecRead{running_.at(id)->exec}, [this, call, id](const Answered& answered) {
        const auto read = answered.As<control::ExecRead::Answer>();
        if (read && !read->exit_code) {
          Read(call, id);
        } else {
          running_.erase(id);
        }
        return Deliver(call, read ? OutcomeOfRead(*read)
                                  : OperationResult::Failed(call.caller.Shown(read.error())));
      });
}

Result<std::shared_ptr<SocketCommands::Running>> SocketCommands::Find(PackedFields& fields) const {
  BH_ASSIGN(const auto id, fields.Take<uint64_t>("call"));
  if (id && running_.contains(*id)) return running_.at(*id);
  return Error{Code::kNotFound, "`call` must be the id of an exec that has started and not ended"};
}

Result<void> SocketCommands::Write(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const auto running, Find(fields));
  BH_ASSIGN(const auto input, fields.As<ExecInput>());
  BH_ASSIGN(std::string data, TextOrBase64("data", input.data, input.data_base64));
  if (unwritten_ + data.size() > call.caller.site().settings.max_request) {
    return Error{Code::kFull, "the command has not read its earlier input; wait for those answers"};
  }
  unwritten_ += data.size();
  running->inputs.push_back({call, {running->exec, {std::move(data)}, input.end}});
  if (running->inputs.size() == 1) WriteNext(running);
  return {};
}

void SocketCommands::WriteNext(const std::shared_ptr<Running>& running) {
  const Input& next = running->inputs.front();
  next.call.caller.Start(next.write, [this, running](const Answered& answered) {
    const OperationCall call = running->inputs.front().call;
    unwritten_ -= running->inputs.front().write.data.data.size();
    running->inputs.pop_front();
    if (!running->inputs.empty()) WriteNext(running);
    return answered.failure ? DeliverFailure(call, *answered.failure) : Deliver(call, {});
  });
}

Result<void> SocketCommands::Resize(const OperationCall& call, PackedFields fields) {
  BH_ASSIGN(const auto running, Find(fields));
  BH_ASSIGN(const auto size, fields.As<supervisor::WindowSize>());
  RelayWith(call, control::ExecResize{running->exec, size}, DeliverAsItIs(call));
  return {};
}

}  // namespace bulkhead::web
