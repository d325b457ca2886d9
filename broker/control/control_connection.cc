#include "broker/control/control_connection.h"

#include <unordered_map>

#include "base/format.h"
#include "broker/control/handlers.h"
#include "protocol/control/operations.h"
#include "protocol/wire/dispatch.h"

namespace bulkhead::control {
namespace {

using sessions::CallFrame;

// How long a call waits for a store that has failed to be opened again. One that follows the
// session would wait anyway, and so waits for as long as that takes.
template <class Op>
std::optional<Duration> PatienceOf(const Op& op) {
  bool follows = std::is_same_v<Op, Tie>;
  if constexpr (requires { op.follow; }) follows = op.follow.value_or(false);
  return follows ? std::nullopt : std::optional<Duration>(std::chrono::seconds(3));
}

// These make do with what the broker remembers, once they have waited for the store in vain.
template <class Op>
bool CanDoWithoutStore(const CallFrame& frame) {
  return std::is_same_v<Op, Remove> || (std::is_same_v<Op, Ps> && !frame.session);
}

// Where a call's answer goes, if its connection is still there by then.
struct AnswerAddress {
  template <class Answer>
  void Send(const Result<Answer>& result) const {
    const std::shared_ptr<gate::Connection> open = connection.lock();
    if (!open || (result && quiet)) return;
    if (!result) {
      open->Send(wire::EncodeFailure(id, result.error()));
    } else if constexpr (std::is_void_v<Answer>) {
      open->Send(wire::Encode(wire::AnswerHeader{id}));
    } else {
      open->Send(wire::Encode(wire::AnswerHeader{id}, *result));
    }
    open->Flush();
  }

  std::weak_ptr<gate::Connection> connection;
  uint64_t id = 0;
  bool quiet = false;
};

template <class Op>
Task<> HandleAndAnswer(OperatorCall call, Op op, AnswerAddress address) {
  if constexpr (wire::kIsAlternative<Op, CoreCall>) {
    Result<typename Op::Answer> answer = call.session->Change(op);
    // A GET changes nothing. Any other answer waits until the change is on disk.
    if (answer && Op::kOp.route.method != HttpMethod::kGet) {
      const Result<void> synced = co_await call.broker.store().Sync();
      if (!synced) answer = synced.error();
    }
    address.Send(answer);
  } else if constexpr (requires { Handle(call, op).ok(); }) {
    address.Send(Handle(call, op));
  } else {
    const auto answer = co_await Handle(call, op);
    address.Send(answer);
  }
}

}  // namespace

ControlConnection::ControlConnection(Broker& broker, gate::Connection& connection)
    : CallConnection(broker.call_services(), connection),
      broker_(broker),
      state_(std::make_shared<ConnectionState>()) {}

ControlConnection::~ControlConnection() { state_->Close(); }

Result<OperatorCall> ControlConnection::Prepare(const CallFrame& frame, const Operation& op) {
  OperatorCall call{.broker = broker_, .connection = state_, .op = op.name};
  if (frame.session) call.session_name.emplace(*frame.session);
  call.client = frame.ClientName();
  if (call.client) call.key = Format("{}/{}", *call.client, *frame.id);
  if (op.needs >= CallNeeds::kStore && !broker_.store().failure()) {
    call.epoch = broker_.store().epoch();
  }
  if (op.needs >= CallNeeds::kSession) {
    BH_ASSIGN(call.session, call.FindSession());
  }
  if (op.needs == CallNeeds::kCore) BH_TRY(call.session->CheckLoaded());
  return call;
}

template <class Op>
void ControlConnection::Serve(const CallFrame& frame) {
  CommitEarlierCalls();
  Result<Op> op = wire::DecodeFields<Op>(frame.frame, broker_.config().limits.nesting);
  if (!op) return Refuse(frame, op.error());
  if (broker_.store().failure() && Op::kOp.needs >= CallNeeds::kStore &&
      !(is_overdue() && CanDoWithoutStore<Op>(frame))) {
    return Stall(frame, PatienceOf(*op));
  }
  Result<OperatorCall> call = Prepare(frame, Op::kOp);
  if (!call) return Refuse(frame, call.error());
  const AnswerAddress address{connection().weak_from_this(), *frame.id, frame.quiet};
  TaskGroup& group = kEndsWithConnection<Op> ? state_->handlers : broker_.tasks();
  group.Spawn(HandleAndAnswer(std::move(*call), std::move(*op), address));
}

void ControlConnection::ServeAsAgent(const CallFrame& frame) {
  if (!frame.session) return Refuse(frame, NoSessionNamed(frame.op));
  const auto session = broker_.directory().Find(*frame.session);
  session ? Dispatch(*session, core::kOperatorLife, frame) : Refuse(frame, session.error());
}

void ControlConnection::OnCall(const CallFrame& frame) {
  static const auto servers = [] {
    std::unordered_map<std::string_view, void (ControlConnection::*)(const CallFrame&)> by_name;
    wire::ForEachOperation<OperatorCalls>([&]<class Op> {
      if constexpr (Op::kOp.callers == wire::CalledBy::kAgents) {
        by_name[Op::kOp.name] = &ControlConnection::ServeAsAgent;
      } else {
        by_name[Op::kOp.name] = &ControlConnection::Serve<Op>;
      }
    });
    return by_name;
  }();
  const auto found = servers.find(frame.op);
  if (found == servers.end()) return Refuse(frame, wire::UnknownOp<OperatorCalls>(frame.op));
  (this->*found->second)(frame);
}

void ControlConnection::OnClosed() {
  state_->Close();
  CallConnection::OnClosed();
}

}  // namespace bulkhead::control
