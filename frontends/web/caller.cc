#include "frontends/web/caller.h"

#include "base/format.h"
#include "base/text.h"
#include "frontends/library/control.h"
#include "protocol/control/calls.h"

namespace bulkhead::web {
namespace {

agentlink::Channel::Options OptionsFor(const client::Launcher& launcher,
                                       const std::string& session) {
  return {.session = session.empty() ? std::nullopt : std::optional(session),
          .while_away = client::RelaunchBroker(launcher),
          .broker_version = [] { return std::optional<std::string>(); }};
}

// What a token's holder hears in place of the broker's words, or nothing if those are harmless.
std::optional<std::string_view> PlainWords(Code code) {
  switch (code) {
    case Code::kNotFound:
      return "that is not there, or no longer";
    case Code::kInvalid:
    case Code::kUnsupported:
      return "the session cannot do that; check the request's names and fields";
    case Code::kDenied:
      return "the session does not allow that";
    case Code::kFailed:
    case Code::kStorage:
    case Code::kUnavailable:
      return "the server failed; its log says why";
    default:
      return std::nullopt;
  }
}

}  // namespace

WebCaller::WebCaller(Site& site, std::optional<TokenScope> scope, const std::string& session)
    : site_(site),
      scope_(std::move(scope)),
      session_(control::NameIn(session)),
      channel_(agentlink::DirectTransport(site.launcher.home().control_socket()),
               OptionsFor(site.launcher, session)) {
  channel_.OnStall([this](agentlink::CallId call, const wire::Stall& stall) {
    const auto waiting = waiting_.find(call);
    if (waiting != waiting_.end() && waiting->second.on_stall) waiting->second.on_stall(stall);
  });
}

Result<void> WebCaller::NeedAdministrator() const {
  if (!scope_) return {};
  return Error{Code::kDenied, "that takes the administrator's token"};
}

Result<void> WebCaller::Need(Grant grant) const {
  if (!scope_ || scope_->Has(grant)) return {};
  return Fail(Code::kDenied, "this token was not minted with the grant \"{}\"", NameOf(grant));
}

Result<void> WebCaller::Need(const wire::SessionTokens& tokens) const {
  if (!tokens.allowed) return NeedAdministrator();
  return tokens.grant ? Need(*tokens.grant) : Result<void>();
}

Result<void> WebCaller::NeedToSee(std::string_view agent) const {
  if (!scope_ || scope_->Sees(agent)) return {};
  return Fail(Code::kDenied, "this token does not see \"{}\"; it sees: {}", Excerpt(agent),
              scope_->see.empty() ? "nobody" : Join(scope_->see));
}

Result<void> WebCaller::NeedTicket(std::string_view item,
                                   const std::optional<std::string>& ticket) const {
  if (!scope_ || IsSameSecret(ticket.value_or(""), Ticket(item))) return {};
  return Fail(Code::kDenied, "give the `ticket` that came with {}", Excerpt(item));
}

// A later session of the same name uses the same ids.
std::string WebCaller::Ticket(std::string_view item) const {
  return site_.signer.Sign(
      "ticket", Format("{}\n{}\n{}", session_, created_at_.time_since_epoch().count(), item));
}

Result<void> WebCaller::CheckTime() const {
  if (!scope_ || Now() < scope_->expires_at) return {};
  return Error{Code::kDenied, "the token has expired"};
}

Result<void> WebCaller::CheckSession() {
  BH_ASSIGN(const auto found, Call(control::Identify{}));
  channel_.SetSession(found.session_id);
  created_at_ = found.created_at;
  if (!scope_ || scope_->created_at == created_at_) return {};
  return Shown({Code::kNotFound, "the session was removed"});
}

Result<void> WebCaller::Advance(Deadline deadline, int wake) {
  const auto answered = channel_.Next(deadline, std::span(&wake, wake < 0 ? 0 : 1));
  if (!answered) return Shown(answered.error());
  if (!*answered) return {};
  const auto waiting = waiting_.extract((*answered)->call);
  return waiting ? waiting.mapped().then(**answered) : Result<void>();
}

Result<void> WebCaller::AdvanceFor(ClientStream& client) {
  constexpr Duration kGlance{250};  // Its socket may be readable for another reason.
  if (client.HasHungUp()) return Error{Code::kCancelled, "the client hung up"};
  BH_TRY(CheckTime());
  return Advance(DeadlineAfter(kGlance), -1);
}

Error WebCaller::Shown(const Error& error) const {
  const std::optional<std::string_view> words = PlainWords(error.code);
  if (!scope_ || !words) return error;
  Log("info", "the broker refused a token's holder",
      PackedFields().Add("session", session_).Add("error", error.message));
  return {error.code, std::string(*words)};
}

wire::Stall WebCaller::ShownStall(wire::Stall stall) const {
  if (Need(Grant::kTrace)) return stall;
  stall.message = stall.cause == "budget" ? "the work is paused, since a budget is spent"
                                          : "the work is paused";
  return stall;
}

Result<PackedFields> WebCaller::FieldsOf(const Answered& answered) const {
  if (answered.failure) return Shown(answered.failure->ToError());
  BH_ASSIGN(PackedFields fields, PackedFields::FromPacked(answered.frame));
  fields.TakePacked("id");
  fields.TakePacked("ok");
  return fields;
}

}  // namespace bulkhead::web
