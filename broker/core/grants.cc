#include "broker/core/grants.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::core {
namespace {

constexpr size_t kLongestFileName = 255;
constexpr size_t kMostAttachments = 1000;

bool IsFileName(std::string_view name) {
  return !name.empty() && name.size() <= kLongestFileName && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace

std::optional<GrantedArtifact> Grants::Find(std::string_view caller, std::string_view ref) const {
  if (caller != kOperator && !context_.ledger.Get(Key(Table::kGrant, caller, ref))) {
    return std::nullopt;
  }
  return DecodeIfAny<GrantedArtifact>(context_.ledger.Get(Key(Table::kArtifact, ref)));
}

uint64_t Grants::room() const {
  return context_.limits.artifacts - std::min(context_.limits.artifacts, bytes_.value());
}

Result<void> Grants::Add(std::string_view caller, std::string_view ref, GrantedArtifact artifact) {
  if (!Find(kOperator, ref)) {
    if (artifact.cost > room()) {
      return Fail(Code::kTooLarge, "a session's artifacts hold {} at most (limits.artifacts)",
                  FormatSize(context_.limits.artifacts));
    }
    context_.ledger.Insert(Key(Table::kArtifact, ref), wire::Encode(artifact));
    bytes_.Add(static_cast<int64_t>(artifact.cost));
  }
  Give(caller, {{.ref = std::string(ref)}});
  return {};
}

void Grants::Give(std::string_view receiver, const std::vector<wire::Attachment>& attachments) {
  if (receiver == kOperator) return;
  for (const wire::Attachment& attachment : attachments) {
    const std::string key = Key(Table::kGrant, receiver, attachment.ref);
    if (!context_.ledger.Get(key)) context_.ledger.Insert(key, {});
  }
}

void Grants::RevokeAll(std::string_view instance) {
  context_.ledger.EraseAll(Key(Table::kGrant, instance));
}

Result<std::vector<wire::Attachment>> Grants::Admit(std::string_view caller, const wire::Body& body,
                                                    std::vector<wire::Attachment> attachments,
                                                    const Allowance& allowance,
                                                    std::string_view from,
                                                    std::string_view to) const {
  uint64_t size = body.size();
  if (size > context_.limits.body) {
    return Fail(Code::kTooLarge, "a body holds {} (limits.body); attach it as a file instead",
                FormatSize(context_.limits.body));
  }
  if (!attachments.empty() && !allowance.artifacts) {
    return Fail(Code::kDenied, "the link from {} to {} has `artifacts: false`; send a body alone",
                from, to);
  }
  if (attachments.size() > kMostAttachments) {
    return Fail(Code::kTooLarge,
                "a message has {} attachments at most; attach their folder instead",
                kMostAttachments);
  }
  std::set<std::string_view> names;
  for (wire::Attachment& attachment : attachments) {
    const std::optional<GrantedArtifact> stored = Find(caller, attachment.ref);
    if (!stored) {
      return Fail(Code::kDenied, "{} has no grant for {}; attach what you have put or been sent",
                  caller, Excerpt(attachment.ref));
    }
    if (!IsFileName(attachment.name)) {
      return Fail(Code::kInvalid, "an attachment's name must be a plain file name, not \"{}\"",
                  Excerpt(attachment.name));
    }
    if (!names.insert(attachment.name).second) {
      return Fail(Code::kInvalid,
                  "two attachments are named {}; rename one, or attach their folder",
                  Excerpt(attachment.name));
    }
    attachment.size = stored->size;
    attachment.kind = stored->kind;
    size += stored->size;
  }
  if (allowance.max_size && size > *allowance.max_size) {
    return Fail(Code::kTooLarge,
                "the link from {} to {} has a max_size of {} bytes, and this is {}; send less",
                from, to, *allowance.max_size, size);
  }
  return attachments;
}

std::map<std::string, GrantedArtifact> Grants::All() const {
  std::map<std::string, GrantedArtifact> all;
  for (const auto& row : context_.ledger.Rows(Key(Table::kArtifact))) {
    all[row.key.substr(1, row.key.size() - 2)] = DecodeRow<GrantedArtifact>(row.value);
  }
  return all;
}

}  // namespace bulkhead::core
