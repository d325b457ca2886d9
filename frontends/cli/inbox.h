#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "agentlink/channel/channel.h"
#include "frontends/cli/console.h"

namespace bulkhead::cli {

// Takes the operator's mail during `run`: shows it, saves its attachments, and only then settles
// it. It keeps a call in flight on a channel that it shares.
class Inbox {
 public:
  Inbox(agentlink::Channel& channel, Console& console, std::string session,
        std::filesystem::path out, bool unsafe_symlinks = false);

  // Does nothing with the answer to somebody else's call.
  Result<void> Hear(const agentlink::Answered& answered);
  // Once the session has stopped: takes all that is left.
  Result<void> Finish();

  // Says where each went, or why it could not be saved.
  bool Save(std::span<const wire::Attachment> attachments);
  // False if the session has the only copy of something.
  bool all_saved() const { return all_saved_; }

 private:
  Result<size_t> Take(const agentlink::Answered& answered);
  void Show(const wire::Message& message);

  agentlink::Channel& channel_;
  Console& console_;
  std::string session_;
  std::filesystem::path out_;
  bool unsafe_symlinks_;
  std::optional<agentlink::CallId> recv_;
  bool all_saved_ = true;
};

}  // namespace bulkhead::cli
