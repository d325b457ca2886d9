#include "broker/gate/listener.h"

#include <sys/socket.h>

#include "base/format.h"

namespace bulkhead::gate {
namespace {

// How many connections are kept only to be told that there are too many.
constexpr size_t kMostRefused = 16;
constexpr std::chrono::milliseconds kAcceptRetry{100};

}  // namespace

Result<std::unique_ptr<Listener>> Listener::Open(Loop& loop, Options options) {
  BH_ASSIGN(Fd socket, ListenUnix(options.path, options.mode));
  return std::make_unique<Listener>(loop, std::move(options), std::move(socket));
}

Listener::Listener(Loop& loop, Options options, Fd socket)
    : loop_(loop),
      options_(std::move(options)),
      socket_(std::move(socket)),
      watch_(std::in_place, loop, socket_.get()),
      timer_(loop),
      budget_(std::make_shared<OutputBudget>(OutputBudget{options_.max_unsent})) {
  AwaitConnection();
}

Listener::~Listener() {
  for (const auto& connection : connections_) connection->Abandon();
  for (const auto& connection : refused_) connection->Abandon();
}

void Listener::AwaitConnection() {
  watch_->WhenReadable([this] {
    // Out of descriptors, the socket stays readable, and waiting for it would spin.
    if (AcceptOne() || errno == EAGAIN) return AwaitConnection();
    timer_.Set(kAcceptRetry, [this] { AwaitConnection(); });
  });
}

bool Listener::AcceptOne() {
  Fd socket(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) return false;
  Admit(std::move(socket));
  return true;
}

void Listener::Admit(Fd socket, std::optional<ProcessId> process) {
  const auto connection =
      std::make_shared<Connection>(loop_, std::move(socket), options_.max_frame, budget_);
  if (process) connection->SetPeer(*process);
  auto closed = [this, weak = std::weak_ptr(connection)] { Forget(weak.lock()); };
  if (connections_.size() < options_.max_connections) {
    connections_.insert(connection);
    if (options_.on_count) options_.on_count();
    return connection->Serve(options_.make_handler(*connection), std::move(closed));
  }
  if (refused_.size() >= kMostRefused) refused_.extract(refused_.begin()).value()->Abandon();
  refused_.insert(connection);
  connection->Refuse(Fail(Code::kTooLarge,
                          "an agent has {} connections at most (limits.connections); close some, "
                          "or make many calls on one",
                          options_.max_connections),
                     std::move(closed));
}

void Listener::Forget(const std::shared_ptr<Connection>& connection) {
  refused_.erase(connection);
  if (connections_.erase(connection) > 0 && options_.on_count) options_.on_count();
  FinishIfDrained();
}

void Listener::Drain(std::function<void()> done) {
  shutdown(socket_.get(), SHUT_RD);
  for (size_t taken = 0; taken < SOMAXCONN && AcceptOne();) ++taken;
  watch_.reset();
  socket_.Reset();
  timer_.Cancel();
  drained_ = std::move(done);
  for (const auto& connection : connections_) connection->Finish();
  FinishIfDrained();
}

void Listener::AbortConnections() {
  for (const auto& connection : connections_) connection->Abort();
}

void Listener::FinishIfDrained() {
  if (drained_ && connections_.empty()) timer_.Set({}, std::exchange(drained_, nullptr));
}

}  // namespace bulkhead::gate
