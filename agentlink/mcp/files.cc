#include "agentlink/mcp/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "agentlink/artifact/transfer.h"
#include "agentlink/cli/message_output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/fs/files.h"
#include "base/text.h"
#include "protocol/wire/json.h"

namespace bulkhead::mcp {
namespace {

constexpr size_t kKeysSize = 40;  // What a value's key and punctuation take, at most.
constexpr size_t kPageSize = kToolBudget - 200;

// The same content always has the same folder, and other content never has it.
std::string FolderName(const MessageContent& content) {
  artifact::Sha256 hash;
  hash.Add(content.body.packed());
  for (const wire::Attachment& attachment : content.attachments) hash.Add(wire::Encode(attachment));
  hash.Add(content.error.value_or(""));
  return content.label + '.' + hash.Finish().hex().substr(0, 12);
}

// Content that exists was saved whole, and may since have been worked on, so it is not saved again.
bool IsSaved(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0;
}

Result<void> PresentBytes(std::string_view key, std::string_view bytes, const fs::path& folder,
                          size_t budget, ToolResult& report) {
  const auto fitting = [&] { return CutToFit(bytes, report.Room(budget - kKeysSize)); };
  const bool is_text = IsUtf8(bytes);
  if (is_text && fitting().size() == bytes.size()) {
    report.Text(key, bytes);
    return {};
  }
  const fs::path file = folder / key;
  BH_TRY(Reworded(MakeFolders(folder), "cannot make " + folder.native()));
  if (!IsSaved(file)) BH_TRY(ReplaceFile(file, bytes, /*sync=*/false));
  report.Text(Format("{}_file", key), file.native());
  report.Number(Format("{}_bytes", key), static_cast<int64_t>(bytes.size()));
  if (is_text) report.Text(Format("{}_preview", key), fitting());
  return {};
}

// Lists as many as fit in `room` under `key`, and counts the rest.
void PresentNames(const std::string& key, const std::vector<std::string>& all, size_t room,
                  ToolResult& report) {
  std::vector<std::string> names;
  for (const std::string& each : all) {
    std::string name = JsonString(each);
    if (name.size() >= room) continue;
    room -= name.size() + 1;
    names.push_back(std::move(name));
  }
  report.Json(key, '[' + Join(names, ",") + ']');
  if (const size_t more = all.size() - names.size(); more > 0) {
    report.Number("more_" + key, static_cast<int64_t>(more));
  }
}

Result<void> PresentAttachments(agentlink::Channel& channel,
                                std::span<const wire::Attachment> attachments,
                                const fs::path& folder, bool unsafe_symlinks, size_t room,
                                ToolResult& report) {
  std::vector<std::string> names;
  std::vector<std::string> left_out;
  for (const wire::Attachment& attachment : attachments) {
    BH_TRY(artifact::CheckName(attachment.name));
    const auto note = [&](const artifact::LeftOutSymlink& symlink) {
      left_out.push_back(attachment.name + '/' + symlink.path);
    };
    if (!IsSaved(folder / attachment.name)) {
      BH_TRY(artifact::GetInto(channel, attachment, folder, {unsafe_symlinks, note}));
    }
    names.push_back(attachment.name + (attachment.kind == wire::ArtifactKind::kTree ? "/" : ""));
  }
  report.Text("attachments_in", folder.native());
  PresentNames("attachments", names, left_out.empty() ? room : room / 2, report);
  if (!left_out.empty()) PresentNames("symlinks_left_out", left_out, room / 2, report);
  return {};
}

Result<fs::path> Canonical(const std::string& path) {
  std::error_code error;
  const bool is_path = path.find('\0') == std::string::npos;
  fs::path found = is_path ? fs::canonical(path, error) : fs::path();
  if (is_path && !error) return found;
  return Fail(Code::kNotFound, "cannot find \"{}\": {}", Excerpt(path, 300),
              is_path ? error.message() : "it is no path");
}

// Reads a little more than a page from `offset`, so that the end of its last character can be seen.
Result<std::string> ReadPart(const fs::path& path, uint64_t offset, uint64_t& size) {
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  struct stat status {};
  if (fstat(file.get(), &status) == 0 && S_ISDIR(status.st_mode)) {
    BH_ASSIGN(const std::vector<std::string> names, ListFolder(file.get(), path.native()));
    const std::string listing = Join(names, "\n");
    size = listing.size();
    return listing.substr(std::min(offset, size), kToolBudget);
  }
  size = status.st_size;
  std::string part(kToolBudget, '\0');
  const ssize_t count = pread(file.get(), part.data(), part.size(), static_cast<off_t>(offset));
  if (count < 0) return FailErrno("cannot read {}", path.native());
  part.resize(count);
  return part;
}

bool IsInAny(const std::vector<fs::path>& folders, const fs::path& path) {
  return std::ranges::any_of(folders,
                             [&](const fs::path& folder) { return Encloses(folder, path); });
}

}  // namespace

bool Encloses(const fs::path& folder, const fs::path& path) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

Result<Files> Files::OfAgent(const fs::path& inbox) {
  Files files;
  BH_TRY(Reworded(MakeFolders(inbox), "cannot make " + inbox.native()));
  BH_ASSIGN(files.inbox_, Canonical(inbox));
  files.readable_ = {files.inbox_};
  return files;
}

Result<Files> Files::OfOperator(const fs::path& inbox, const std::vector<std::string>& sessions,
                                std::vector<fs::path> shared) {
  BH_ASSIGN(Files files, OfAgent(inbox));
  files.readable_.clear();
  for (const std::string& session : sessions) {
    const fs::path& folder = files.readable_.emplace_back(files.inbox_ / session);
    if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      return FailErrno("cannot make {}", folder.native());
    }
  }
  files.shared_ = std::move(shared);
  return files;
}

Result<void> Files::Present(agentlink::Channel& channel, const MessageContent& content,
                            size_t budget, ToolResult& report) const {
  const fs::path folder = inbox_ / content.session.value_or("") / FolderName(content);
  if (!content.attachments.empty()) {
    BH_TRY(PresentAttachments(channel, content.attachments, folder / "attachments",
                              unsafe_symlinks_, budget / 5, report));
  }
  if (content.error) BH_TRY(PresentBytes("error", *content.error, folder, budget / 2, report));
  return PresentBytes(content.body_key, cli::BodyText(content.body), folder, budget, report);
}

Result<ToolResult> Files::Read(const std::string& path, uint64_t offset) const {
  const Result<fs::path> found = Canonical(path);
  if (!found || !IsInAny(readable_, *found)) {
    return Fail(Code::kDenied,
                "\"{}\" is not a file that came in the mail; give a path from a result, under {}",
                Excerpt(path, 300), inbox_.native());
  }
  uint64_t size = 0;
  BH_ASSIGN(const std::string bytes, ReadPart(*found, offset, size));
  ToolResult report;
  std::string_view page = CutToFit(bytes, kPageSize);
  if (IsUtf8(page)) {
    report.Text("text", page);
  } else {
    page = std::string_view(bytes).substr(0, kPageSize / 4 * 3);
    report.Json("base64", cli::ValueToJson(wire::Body::Binary(page)));
  }
  report.Number("bytes", static_cast<int64_t>(size));
  const uint64_t next = offset + page.size();
  if (next < size) report.Number("next_offset", static_cast<int64_t>(next));
  return report;
}

Result<fs::path> Files::Attachable(const std::string& path) const {
  Result<fs::path> found = Canonical(path);
  if (!shared_) return found ? Result<fs::path>(path) : found;
  if (found && (IsInAny(readable_, *found) || IsInAny(*shared_, *found))) return found;
  return Fail(Code::kDenied, "\"{}\" does not exist or may not be attached. {}", Excerpt(path, 300),
              DescribeAttachable());
}

Result<std::vector<wire::Attachment>> Files::Attach(agentlink::Channel& channel,
                                                    const std::vector<std::string>& paths,
                                                    bool gitignore) const {
  std::vector<wire::Attachment> attachments;
  for (const std::string& path : paths) {
    BH_ASSIGN(const fs::path found, Attachable(path));
    BH_ASSIGN(attachments.emplace_back(), artifact::Put(channel, found, {.gitignore = gitignore}));
  }
  return attachments;
}

std::string Files::DescribeAttachable() const {
  if (!shared_) return "Paths of files or folders. The receiver gets copies.";
  const std::vector<std::string> folders(shared_->begin(), shared_->end());
  if (folders.empty()) {
    return "Only files that came in the mail: the user has named no folder with --share.";
  }
  return Format("Files or folders that came in the mail, or are in: {}.", Join(folders));
}

}  // namespace bulkhead::mcp
