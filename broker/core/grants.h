#pragma once

// Which artifacts the session refers to, and who may have each. The operator may have them all.

#include "broker/core/context.h"
#include "broker/core/message_record.h"
#include "broker/core/session_view.h"

namespace bulkhead::core {

class Grants {
 public:
  explicit Grants(Context& context) : context_(context), bytes_(context.ledger, "artifact_bytes") {}

  std::optional<GrantedArtifact> Find(std::string_view caller, std::string_view ref) const;
  // Grants the caller an artifact whose content it has shown that it has.
  Result<void> Add(std::string_view caller, std::string_view ref, GrantedArtifact artifact);
  void Give(std::string_view receiver, const std::vector<wire::Attachment>& attachments);
  void RevokeAll(std::string_view instance);

  // Checks that the caller may send the body and the attachments, and returns the attachments with
  // the size and kind of what is stored. `from` and `to` name the link, for errors.
  Result<std::vector<wire::Attachment>> Admit(std::string_view caller, const wire::Body& body,
                                              std::vector<wire::Attachment> attachments,
                                              const Allowance& allowance, std::string_view from,
                                              std::string_view to) const;

  uint64_t room() const;
  std::map<std::string, GrantedArtifact> All() const;  // By ref.

 private:
  Context& context_;
  Counter bytes_;
};

}  // namespace bulkhead::core
