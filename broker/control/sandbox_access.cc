#include "broker/control/sandbox_access.h"

namespace bulkhead::control {
namespace {

template <class Call>
constexpr bool kOpens =
    std::is_same_v<Call, Exec> || std::is_same_v<Call, Dial> || std::is_same_v<Call, DialCheck>;

template <class Call>
constexpr bool kIsOfExecs = Call::kOp.name.starts_with(Exec::kOp.name);

}  // namespace

bool SandboxAccess::NeedsSession(const InsideCommand& command) {
  return std::visit([]<class Call>(const Call&) { return kOpens<Call>; }, command);
}

Result<void> SandboxAccess::Do(InsideCommand command, const Result<Session>& session,
                               const Responder& respond) {
  if (NeedsSession(command)) BH_TRY(session);
  return std::visit(
      [&, this]<class Call>(Call& call) {
        auto& owner = std::get < kIsOfExecs<Call> ? 0 : 1 > (std::tie(execs_, dials_));
        if constexpr (kOpens<Call>) {
          return owner.Do(*session, call, respond);
        } else {
          return owner.Do(std::move(call), respond);
        }
      },
      command);
}

}  // namespace bulkhead::control
