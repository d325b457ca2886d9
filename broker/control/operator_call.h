#pragma once

// What a handler of one of the operator's calls is given beside the call's fields: the broker, the
// session, and what the caller's connection has open.

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "base/path.h"
#include "broker/control/broker.h"

namespace bulkhead::control {

struct RunningExec;
struct OpenDial;

// It is shared, since a handler may outlast its connection.
struct ConnectionState {
  // Adds a line for the `progress` call.
  void ReportProgress(std::string line);
  // Ends what the connection has open, and tells the handlers that go on.
  void Close();

  std::deque<std::string> progress;
  AsyncEvent progress_grew;
  std::map<std::string, std::shared_ptr<RunningExec>> execs;  // Dropping one kills its command.
  std::map<std::string, std::shared_ptr<OpenDial>> dials;
  std::vector<std::weak_ptr<sessions::HostedSession>> held;  // Opened by `up`, and yet to start.
  AsyncEvent closed;
  std::stop_source stop;  // The same news, for work off the loop.
  TaskGroup handlers;     // Those that end with the connection.
};

Error NoSessionNamed(std::string_view op);
Error NobodyWaits();
Result<fs::path> AbsolutePath(const wire::Bytes& file);

// It lasts until the handler has ended.
struct OperatorCall {
  // The session that the frame names, for an operation whose `needs` leave `session` null.
  Result<sessions::Directory::Session> FindSession() const;
  // Fails if the caller has gone, or the store has failed since the call began.
  Result<void> Check() const;
  // Waits until no other call works on `session`, and then checks that this one may.
  Task<Result<sessions::Directory::Claim>> ClaimSession() const;
  std::stop_token stop_token() const { return connection->stop.get_token(); }

  // Awaits `work`, and cancels it if the caller disconnects or `pending` is called off.
  template <class T>
  Task<Result<T>> WhileWanted(PendingStart& pending, Task<Result<T>> work) const {
    auto result = co_await Unless(connection->closed, Unless(pending.cancelled, std::move(work)));
    if (!result) co_return NobodyWaits();
    if (!*result) co_return pending.why_cancelled;
    co_return std::move(**result);
  }

  Broker& broker;
  std::shared_ptr<ConnectionState> connection;
  std::string_view op;
  std::optional<std::string> session_name;  // Or its id.
  sessions::Directory::Session session;
  std::optional<std::string> client;
  std::string key;     // The same for a repeat of the call. Empty if there is no `client`.
  uint32_t epoch = 0;  // The store's when the call began, if the operation needs the store.
};

}  // namespace bulkhead::control
