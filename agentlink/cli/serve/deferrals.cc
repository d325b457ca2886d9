#include "agentlink/cli/serve/deferrals.h"

#include <unistd.h>

#include "agentlink/cli/shared.h"
#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::cli {

Result<Awaited> ReadAwaited(const fs::path& file) {
  Awaited awaited;
  if (access(file.c_str(), F_OK) != 0) return awaited;
  BH_ASSIGN(const std::string text, ReadFile(file, kMiB));
  for (const std::string& line : SplitSkippingEmpty(text, '\n')) {
    BH_ASSIGN(const wire::MessageId id, ParseId("$AGENTLINK_DEFER", line));
    awaited.insert(id);
  }
  return awaited;
}

bool Deferrals::Readopt(const wire::Message& message) {
  Result<Awaited> awaited = ReadAwaited(folder_ / message.id.ToString());
  if (!awaited || awaited->empty()) return false;
  deferred_[message.id] = {message.request, message.attempt, std::move(*awaited)};
  return true;
}

std::optional<wire::MessageId> Deferrals::WaitingFor(const wire::Message& reply) const {
  if (!reply.reply_to) return std::nullopt;
  for (const auto& [id, deferral] : deferred_) {
    if (deferral.awaited.contains(*reply.reply_to)) return id;
  }
  // The reply has overtaken the message's return, which must then not wait for it.
  for (const std::string& name : NamesIn(folder_)) {
    const Result<Awaited> awaited = ReadAwaited(folder_ / name);
    if (awaited && awaited->contains(*reply.reply_to)) unlink((folder_ / name).c_str());
  }
  return std::nullopt;
}

wire::Message Deferrals::Continuation(wire::MessageId deferred, wire::Message reply) const {
  const Deferral& deferral = deferred_.at(deferred);
  reply.id = deferred;
  reply.request = deferral.request;
  reply.attempt = deferral.attempt;
  return reply;
}

bool Deferrals::Update(const wire::Message& message, Awaited more) {
  if (const auto found = deferred_.find(message.id); found != deferred_.end()) {
    more.insert(found->second.awaited.begin(), found->second.awaited.end());
  }
  if (message.reply_to) more.erase(*message.reply_to);
  if (more.empty()) return false;

  std::string lines;
  for (const wire::MessageId id : more) lines += id.ToString() + '\n';
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  const Result<void> kept = ReplaceFile(folder_ / message.id.ToString(), lines, /*sync=*/false);
  if (!kept) Note(Format("serve: {}; a restart would begin this work again", kept.error().message));
  deferred_[message.id] = {message.request, message.attempt, std::move(more)};
  return true;
}

void Deferrals::Forget(wire::MessageId message) {
  if (deferred_.erase(message) > 0) unlink((folder_ / message.ToString()).c_str());
}

}  // namespace bulkhead::cli
