#pragma once

// Takes the operator's mail during `bulkhead run`, and saves its attachments. Agents choose the
// attachments' names, so a file that is already there is never replaced.

#include <span>
#include <string>

#include "agentlink/artifact/transfer.h"
#include "agentlink/channel/channel.h"
#include "base/path.h"
#include "frontends/cli/console.h"

namespace bulkhead::cli {

// Makes the folder, and checks that it can be written.
Result<void> PrepareOutFolder(const fs::path& folder);

// Returns where the attachment went.
Result<fs::path> SaveWithoutReplacing(agentlink::Channel& channel,
                                      const wire::Attachment& attachment, const fs::path& folder,
                                      const artifact::GetOptions& options);

// Moves `from` into `folder` under the first free name of report.md, report.1.md, report.2.md...
Result<fs::path> MoveToFreeName(const fs::path& from, const fs::path& folder);

// Shows each message, saves its attachments, and only then settles it. It keeps a call in flight on
// a channel that it shares.
class Inbox {
 public:
  Inbox(agentlink::Channel& channel, Console& console, std::string session, fs::path out,
        bool unsafe_symlinks = false);

  // Ignores the answer to any other call on the channel.
  Result<void> OnAnswer(const agentlink::Answered& answered);
  // Call once the session has stopped, to take the mail that is left.
  Result<void> Finish();

  // Saves attachments, and prints where each went or why it could not be saved.
  bool Save(std::span<const wire::Attachment> attachments);
  // False if the session has the only copy of something.
  bool all_saved() const { return all_saved_; }

 private:
  Result<size_t> Take(const agentlink::Answered& answered);
  void Show(const wire::Message& message);

  agentlink::Channel& channel_;
  Console& console_;
  std::string session_;
  fs::path out_;
  bool unsafe_symlinks_;
  std::optional<agentlink::CallId> recv_;
  bool all_saved_ = true;
};

}  // namespace bulkhead::cli
