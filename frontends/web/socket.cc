// A session's WebSocket: JSON calls, many in flight, on the connection's one thread.

#include <deque>
#include <map>
#include <memory>

#include "agentlink/cli/json_outline.h"
#include "base/format.h"
#include "frontends/web/endpoints.h"
#include "frontends/web/relaying.h"
#include "frontends/web/websocket.h"
#include "protocol/wire/json.h"

namespace bulkhead::web {
namespace {

constexpr size_t kMostCalls = 128;
// Of the requests in flight, in units of --max-request: each is kept until it is answered.
constexpr size_t kMostKept = 4;

struct Closing {
  uint16_t code = 0;
  std::string_view reason;
};
constexpr Closing kExpired{4401, "the token has expired"};
constexpr Closing kRemoved{4404, "the session was removed"};
constexpr Closing kCutOff{1011, "the broker closed the connection"};

// The id of a call that could not be parsed, so that its refusal can have that.
std::optional<uint64_t> SalvageCallId(std::string_view message) {
  const Result<std::string> packed = cli::JsonToPacked(cli::JsonMember(message, "id").value_or(""));
  const Result<uint64_t> id = packed ? wire::Decode<uint64_t>(*packed) : packed.error();
  return id ? std::optional(*id) : std::nullopt;
}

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

// The commands that one WebSocket runs in sandboxes, by the id of the call that started each.
class SocketCommands {
 public:
  Result<void> Start(const OperationCall& call, uint64_t id, const PackedFields& fields) {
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

  Result<void> Write(const OperationCall& call, PackedFields fields) {
    BH_ASSIGN(const auto running, Find(fields));
    BH_ASSIGN(const auto input, fields.As<ExecInput>());
    BH_ASSIGN(std::string data, TextOrBase64("data", input.data, input.data_base64));
    if (unwritten_ + data.size() > call.caller.site().settings.max_request) {
      return Error{Code::kFull,
                   "the command has not read its earlier input; wait for those answers"};
    }
    unwritten_ += data.size();
    running->inputs.push_back({call, {running->exec, {std::move(data)}, input.end}});
    if (running->inputs.size() == 1) WriteNext(running);
    return {};
  }

  Result<void> Resize(const OperationCall& call, PackedFields fields) {
    BH_ASSIGN(const auto running, Find(fields));
    BH_ASSIGN(const auto size, fields.As<supervisor::WindowSize>());
    RelayWith(call, control::ExecResize{running->exec, size}, DeliverAsItIs(call));
    return {};
  }

 private:
  struct Input {
    OperationCall call;
    control::ExecWrite write;
  };
  struct Running {
    std::string exec;
    std::deque<Input> inputs;  // The broker has the first, and takes one at a time.
  };

  Result<std::shared_ptr<Running>> Find(PackedFields& fields) const {
    BH_ASSIGN(const auto id, fields.Take<uint64_t>("call"));
    if (id && running_.contains(*id)) return running_.at(*id);
    return Error{Code::kNotFound,
                 "`call` must be the id of an exec that has started and not ended"};
  }

  void Read(const OperationCall& call, uint64_t id) {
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

  void WriteNext(const std::shared_ptr<Running>& running) {
    const Input& next = running->inputs.front();
    next.call.caller.Start(next.write, [this, running](const Answered& answered) {
      const OperationCall call = running->inputs.front().call;
      unwritten_ -= running->inputs.front().write.data.data.size();
      running->inputs.pop_front();
      if (!running->inputs.empty()) WriteNext(running);
      return answered.failure ? DeliverFailure(call, *answered.failure) : Deliver(call, {});
    });
  }

  std::map<uint64_t, std::shared_ptr<Running>> running_;
  size_t unwritten_ = 0;  // Bytes, in all their inputs.
};

class SessionSocket {
 public:
  SessionSocket(HttpExchange& exchange, WebCaller& caller)
      : exchange_(exchange),
        stream_(exchange.stream()),
        caller_(caller),
        socket_({[this](std::span<char> space) { return Read(space); },
                 [this](std::string_view bytes) { return stream_.Write(bytes); }},
                caller.site().settings.max_request) {
    if (caller.scope()) expiry_ = DeadlineAfter(caller.scope()->expires_at - Now());
    NoteHeard();
  }

  Result<void> Run(bool tie) {
    caller_.Start(control::Tie{tie}, [this](const Answered& answered) {
      const bool removed = !answered.failure || answered.failure->ToError().code == Code::kNotFound;
      return End(removed ? kRemoved : kCutOff);
    });
    BH_TRY(caller_.Flush());
    exchange_.NoteUpgrade();
    BH_TRY(socket_.Accept(exchange_.head()));
    Result<void> going;
    while (going) {
      const Result<std::string> message = socket_.Receive();
      going = message ? Handle(*message) : message.error();
    }
    if (closing_) return stream_.Write(WebSocket::CloseFrame(closing_->code, closing_->reason));
    return failure_;
  }

 private:
  struct Pending {
    size_t size = 0;
    std::shared_ptr<void> counted;
    bool follows = false;
    bool wanted = true;  // One that was unfollowed still waits in the broker, so it still counts.
  };

  static bool HasPassed(Deadline deadline) { return agentlink::MillisecondsUntil(deadline) == 0; }

  Result<void> End(Closing closing) {
    closing_ = closing;
    return Error{Code::kGone, std::string(closing_->reason)};
  }

  void NoteHeard() {
    silence_ = DeadlineAfter(stream_.patience());
    ping_ = DeadlineAfter(stream_.patience() / 3);
  }

  // The broker's answers are passed on while the client has nothing to say.
  Result<size_t> Read(std::span<char> space) {
    while (true) {
      if (HasPassed(expiry_)) return End(kExpired).error();
      BH_ASSIGN(const size_t count, stream_.ReadReady(space));
      if (count > 0) {
        NoteHeard();
        return count;
      }
      const Result<void> idled = Idle();
      if (idled) continue;
      failure_ = idled;
      return idled.error();
    }
  }

  Result<void> Idle() {
    if (HasPassed(silence_)) {
      return Error{Code::kTimeout, "the client answered no ping (--client-timeout)"};
    }
    if (HasPassed(ping_)) {
      ping_.reset();
      BH_TRY(socket_.Ping());
    }
    const Deadline due = agentlink::Earlier(agentlink::Earlier(ping_, silence_), expiry_);
    return caller_.Advance(due, stream_.fd());
  }

  Result<void> Send(std::optional<uint64_t> id, const OperationResult& outcome) {
    PackedFields frame;
    if (id) frame.Add("id", *id);
    frame.Add("ok", !outcome.error);
    if (outcome.error) frame.Add("error", *outcome.error);
    if (outcome.more) frame.Add("more", *outcome.more);
    frame.Append(outcome.fields);
    return socket_.Send(frame.Json());
  }

  Result<void> Answer(uint64_t id, const OperationResult& outcome) {
    const bool wanted = pending_.at(id).wanted;
    if (!outcome.more.value_or(false)) {
      kept_ -= pending_.at(id).size;
      pending_.erase(id);
    }
    return wanted ? Send(id, outcome) : Result<void>();
  }

  Result<void> Admit(uint64_t id, size_t size) {
    if (pending_.contains(id)) return Fail(Code::kConflict, "the id {} is in use", id);
    // A visitor gains nothing by opening more sockets, since each call may cost the broker a page.
    Site& site = caller_.site();
    const auto counted =
        caller_.scope() ? site.calls.Enter(caller_.session(), kMostCalls) : nullptr;
    if (pending_.size() == kMostCalls || (caller_.scope() && !counted) ||
        kept_ + size > kMostKept * site.settings.max_request) {
      return Error{Code::kFull, "too many calls are in flight; wait for some, or connect again"};
    }
    pending_[id] = {size, counted};
    kept_ += size;
    return {};
  }

  Result<void> Handle(const std::string& message) {
    Result<PackedFields> fields = PackedFields::FromJson(message);
    if (!fields) return Send(SalvageCallId(message), OperationResult::Failed(fields.error()));
    const auto given = fields->Take<uint64_t>("id");
    if (!given || !*given) {
      return Send(
          {}, OperationResult::Failed({Code::kInvalid, "a call needs a whole number as its `id`"}));
    }
    const uint64_t id = **given;
    if (const Result<void> admitted = Admit(id, message.size()); !admitted) {
      return Send(id, OperationResult::Failed(admitted.error()));
    }
    Result<void> begun = Begin(id, std::move(*fields));
    if (begun || !pending_.contains(id)) return begun;
    return Answer(id, OperationResult::Failed(begun.error()));
  }

  Result<void> Begin(uint64_t id, PackedFields fields) {
    BH_ASSIGN(const auto op, fields.Take<std::string>("op"));
    const OperationCall call{
        caller_, [this, id](const OperationResult& outcome) { return Answer(id, outcome); },
        [this, id] { return pending_.at(id).wanted; }};
    if (op == control::Exec::kOp.name) return commands_.Start(call, id, fields);
    if (op == control::ExecWrite::kOp.name) return commands_.Write(call, std::move(fields));
    if (op == control::ExecResize::kOp.name) return commands_.Resize(call, std::move(fields));
    if (op == "unfollow") return Unfollow(call, std::move(fields));
    BH_ASSIGN(const ApiEndpoint* endpoint, FindSocketOperation(op.value_or("")));
    const auto follow = PackedFields(fields).Take<bool>("follow");
    pending_.at(id).follows = follow && follow->value_or(false);
    return endpoint->call(call, std::move(fields));
  }

  Result<void> Unfollow(const OperationCall& call, PackedFields fields) {
    BH_ASSIGN(const auto id, fields.Take<uint64_t>("call"));
    BH_TRY(fields.As<wire::Empty>());
    if (!id) return Error{Code::kInvalid, "give the id of the call to end in `call`"};
    if (const auto found = pending_.find(*id); found != pending_.end()) {
      if (!found->second.follows) return Fail(Code::kInvalid, "the call {} does not follow", *id);
      found->second.wanted = false;
    }
    return call.answer({});
  }

  HttpExchange& exchange_;
  ClientStream& stream_;
  WebCaller& caller_;
  WebSocket socket_;
  SocketCommands commands_;
  std::map<uint64_t, Pending> pending_;
  size_t kept_ = 0;
  Deadline expiry_;
  Deadline silence_;
  Deadline ping_;
  std::optional<Closing> closing_;
  Result<void> failure_;
};

}  // namespace

Result<void> Handle(RouteRequest& request, const OpenSocket& open) {
  WebCaller& caller = request.caller;
  if (request.exchange.head().Items("upgrade") != std::vector<std::string>{"websocket"} ||
      request.exchange.head().method != "GET" || !request.exchange.input().empty()) {
    return Error{Code::kInvalid, "this route is a WebSocket; open it with a WebSocket client"};
  }
  const std::shared_ptr<void> counted = caller.site().open.Enter("sockets");
  return SessionSocket(request.exchange, caller).Run(open.tie.value_or(caller.scope().has_value()));
}

}  // namespace bulkhead::web
