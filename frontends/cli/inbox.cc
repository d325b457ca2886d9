#include "frontends/cli/inbox.h"

#include <algorithm>

#include "agentlink/cli/message_output.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/units.h"
#include "frontends/cli/out_folder.h"
#include "frontends/cli/sessions.h"
#include "protocol/wire/calls.h"
#include "topologies/model.h"

namespace bulkhead::cli {
namespace {

constexpr uint32_t kBatch = 64;

}  // namespace

Inbox::Inbox(agentlink::Channel& channel, Console& console, std::string session,
             std::filesystem::path out, bool unsafe_symlinks)
    : channel_(channel),
      console_(console),
      session_(std::move(session)),
      out_(std::move(out)),
      unsafe_symlinks_(unsafe_symlinks),
      recv_(channel.Start(wire::Recv{.max = kBatch})) {}

Result<void> Inbox::Hear(const agentlink::Answered& answered) {
  if (answered.call != recv_) return {};
  recv_.reset();
  BH_ASSIGN(const size_t count, Take(answered));
  if (count > 0) recv_ = channel_.Start(wire::Recv{.max = kBatch});
  return {};
}

// It asks how much is left, since a `recv` also comes back empty when the broker is away.
Result<void> Inbox::Finish() {
  while (true) {
    BH_ASSIGN(const control::SessionInfo session, LookUpSession(channel_));
    if (const auto came = recv_ ? channel_.Take(*recv_) : std::nullopt) {
      BH_TRY(Hear(*came));
      continue;
    }
    const auto has_mail = [](const control::MailboxInfo& mailbox) {
      return mailbox.name == topologies::kOperator && mailbox.mail > 0;
    };
    if (std::ranges::none_of(session.mailboxes, has_mail)) return {};
    const wire::Recv rest{.timeout_ms = std::chrono::seconds(1), .max = kBatch};
    BH_ASSIGN(const agentlink::Answered answered, channel_.Finish(channel_.Start(rest)));
    BH_TRY(Take(answered));
  }
}

bool Inbox::Save(std::span<const wire::Attachment> attachments) {
  bool saved_these = true;
  for (const wire::Attachment& attachment : attachments) {
    std::vector<artifact::LeftOutSymlink> left_out;
    const auto note = [&](const artifact::LeftOutSymlink& symlink) { left_out.push_back(symlink); };
    const Result<std::filesystem::path> saved =
        SaveWithoutReplacing(channel_, attachment, out_, {unsafe_symlinks_, note});
    if (saved) {
      const bool renamed = saved->filename() != attachment.name;
      console_.Say(
          Format("saved {} ({}){}", saved->lexically_normal().native(), FormatSize(attachment.size),
                 renamed ? ", since " + attachment.name + " is taken" : ""),
          renamed ? Tone::kWarning : Tone::kGood);
      for (const artifact::LeftOutSymlink& symlink : left_out) {
        console_.Say("warning: " + artifact::DescribeLeftOut(symlink, saved->lexically_normal()),
                     Tone::kWarning);
      }
    } else {
      console_.Say(Format("cannot save {}: {}\nfetch it with: bulkhead get {} {} DEST",
                          attachment.name, saved.error().message, session_, attachment.ref),
                   Tone::kBad);
      saved_these = all_saved_ = false;
    }
  }
  return saved_these;
}

// Returns how many messages came. None do once the session has stopped and has no more.
Result<size_t> Inbox::Take(const agentlink::Answered& answered) {
  const auto mail = answered.As<wire::Recv::Answer>();
  if (!mail && mail.error().code == Code::kStopped) return size_t{0};
  BH_TRY(mail);
  wire::Ack ack;
  for (const wire::Message& message : mail->messages) {
    // Before it is shown, so that whoever reads it can answer from another process. If it is
    // refused, the request has been cancelled.
    if (message.request) BH_TRY(channel_.Finish(channel_.Start(wire::Hold{message.id})));
    Show(message);
    if (Save(message.artifacts) && !message.request) ack.messages.push_back(message.id);
  }
  // A refusal, as on a full disk, only leaves the mail to be read again.
  if (!ack.messages.empty()) BH_TRY(channel_.Finish(channel_.Start(ack)));
  return mail->messages.size();
}

void Inbox::Show(const wire::Message& message) {
  const std::string failure = message.error ? Format(" (failed: {})", *message.error) : "";
  console_.Say(Format("{} {} operator{}: {}", message.from, message.request ? "asks" : "->",
                      failure, BodyText(message.body)),
               Tone::kBold);
  if (message.request) {
    console_.Say(
        Format("answer it with: bulkhead reply {} {} BODY", session_, message.id.ToString()),
        Tone::kWarning);
  }
}

}  // namespace bulkhead::cli
