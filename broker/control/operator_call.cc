#include "broker/control/operator_call.h"

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::control {
namespace {

// Nobody need listen, so the oldest lines are dropped.
constexpr size_t kMostProgressLines = 2000;

}  // namespace

void ConnectionState::ReportProgress(std::string line) {
  if (progress.size() == kMostProgressLines) progress.pop_front();
  progress.push_back(IsUtf8(line) ? std::move(line) : Printable(line));
  progress_grew.NotifyAll();
}

void ConnectionState::Close() {
  handlers.Cancel();
  execs.clear();
  dials.clear();
  stop.request_stop();
  closed.Set();
  for (const auto& weak : std::exchange(held, {})) {
    const sessions::Directory::Session session = weak.lock();
    if (session && session->view() != nullptr && session->view()->is_held()) {
      session->Stop("the command that was starting it ended");
    }
  }
}

Error NoSessionNamed(std::string_view op) {
  return Fail(Code::kInvalid, "the op \"{}\" needs a `session`", op);
}

Error NobodyWaits() { return {Code::kCancelled, "nobody waits for it"}; }

Result<fs::path> AbsolutePath(const wire::Bytes& file) {
  if (file.data.starts_with('/') && file.data.find('\0') == std::string::npos) return file.data;
  return Error{Code::kInvalid, "`file` must be an absolute path"};
}

Result<sessions::Directory::Session> OperatorCall::FindSession() const {
  if (!session_name) return NoSessionNamed(op);
  return broker.directory().Find(*session_name);
}

Result<void> OperatorCall::Check() const {
  if (connection->closed.is_set()) return NobodyWaits();
  const sessions::Store& store = broker.store();
  if (store.failure()) return *store.failure();
  if (store.epoch() != epoch) return Error{Code::kStorage, "the store failed meanwhile; try again"};
  return {};
}

Task<Result<sessions::Directory::Claim>> OperatorCall::ClaimSession() const {
  sessions::Directory::Claim claim = co_await broker.directory().ClaimName(session->name());
  BH_CO_TRY(Check());
  BH_CO_TRY(session->CheckLoaded());
  co_return std::move(claim);
}

}  // namespace bulkhead::control
