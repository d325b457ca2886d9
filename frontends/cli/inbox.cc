#include "frontends/cli/inbox.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/session_calls.h"
#include "protocol/wire/calls.h"
#include "topologies/model.h"

namespace bulkhead::cli {
namespace {

// The number goes before every extension, as in src.1.tar.gz.
std::string Numbered(const std::string& name, int number) {
  if (number == 0) return name;
  const std::string mark = Format(".{}", number);
  std::string numbered(FirstBytes(name, NAME_MAX - mark.size()));
  return numbered.insert(std::min(numbered.find('.', 1), numbered.size()), mark);
}

// Like rename(2), but fails with EEXIST.
int RenameIfFree(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return 0;
  if (errno != EINVAL) return -1;
  // Some network file systems lack that flag.
  if (struct stat status{}; lstat(to.c_str(), &status) != 0)
    return rename(from.c_str(), to.c_str());
  errno = EEXIST;
  return -1;
}

constexpr uint32_t kBatch = 64;

}  // namespace

Result<void> PrepareOutFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::system_category());
  if (!error) return {};
  return Fail(Code::kInvalid, "cannot use {} for --out: {}", folder.native(), error.message());
}

Result<fs::path> SaveWithoutReplacing(agentlink::Channel& channel,
                                      const wire::Attachment& attachment, const fs::path& folder,
                                      const artifact::GetOptions& options) {
  std::string staging = folder / ".bulkhead-XXXXXX";
  if (mkdtemp(staging.data()) == nullptr) return FailErrno("cannot write in {}", folder.native());
  const Result<void> fetched = artifact::GetInto(channel, attachment, staging, options);
  Result<fs::path> saved =
      fetched ? MoveToFreeName(fs::path(staging) / attachment.name, folder) : fetched.error();
  (void)RemoveTree(staging);
  return saved;
}

Result<fs::path> MoveToFreeName(const fs::path& from, const fs::path& folder) {
  for (int number = 0;; ++number) {
    fs::path to = folder / Numbered(from.filename(), number);
    if (RenameIfFree(from, to) == 0) return to;
    if (errno != EEXIST) return FailErrno("cannot write {}", to.native());
  }
}

Inbox::Inbox(agentlink::Channel& channel, Console& console, std::string session, fs::path out,
             bool unsafe_symlinks)
    : channel_(channel),
      console_(console),
      session_(std::move(session)),
      out_(std::move(out)),
      unsafe_symlinks_(unsafe_symlinks),
      recv_(channel.Start(wire::Recv{.max = kBatch})) {}

Result<void> Inbox::OnAnswer(const agentlink::Answered& answered) {
  if (answered.call != recv_) return {};
  recv_.reset();
  BH_ASSIGN(const size_t count, Take(answered));
  if (count > 0) recv_ = channel_.Start(wire::Recv{.max = kBatch});
  return {};
}

// This asks how much mail is left, since a `recv` also comes back empty when the broker is away.
Result<void> Inbox::Finish() {
  while (true) {
    BH_ASSIGN(const control::SessionInfo session, LookUpSession(channel_));
    if (const auto came = recv_ ? channel_.Take(*recv_) : std::nullopt) {
      BH_TRY(OnAnswer(*came));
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
    const Result<fs::path> saved =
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
    // A request is held before it is shown, so that whoever reads it can answer from another
    // process. If the hold is refused, the request has been cancelled.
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
