#include "broker/sandboxes/imports/folder_contents.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/imports/root_writer.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::imports {
namespace {

// The file has each name and then its stamp, all ended by NULs.
fs::path StampsFile(const fs::path& copy) { return copy.native() + ".stamps"; }

using Entry = FolderContents::Entry;

std::pair<dev_t, ino_t> Identity(const struct stat& status) {
  return {status.st_dev, status.st_ino};
}

bool IsCopied(mode_t mode) { return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode); }

bool IsTheKernels(int folder) {
  struct statfs system {};
  return fstatfs(folder, &system) == 0 &&
         (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC);
}

Result<void> CopyContent(int from, int to, const Entry& entry, ImportMeter& meter) {
  BH_TRY(CopyBytes(from, to, entry.source, UINT64_MAX, [&](uint64_t bytes) -> Result<void> {
    BH_TRY(meter.Charge(0, bytes));
    return meter.Advance(bytes);
  }));
  return {};
}

// False if it has been deleted.
Result<bool> CopyFile(const Entry& entry, const Stamps& earlier, RootWriter& tree,
                      ImportMeter& meter) {
  if (const std::optional<fs::path> same = earlier.Unchanged(entry.name, entry.status)) {
    BH_ASSIGN(const bool shared, tree.Share(entry.name, *same));
    if (shared) return true;
  }
  const Fd from(open(entry.source.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!from && errno == ENOENT) return false;
  struct stat status {};
  if (!from || fstat(from.get(), &status) != 0) return Cannot("read", entry.source);
  BH_TRY(tree.AddFile(entry.name, status.st_mode, status.st_mtim,
                      [&](int to) { return CopyContent(from.get(), to, entry, meter); }));
  return true;
}

}  // namespace

Result<FolderContents> FolderContents::Of(const fs::path& folder, const ImportJob& job) {
  FolderContents listing(job);
  std::error_code error;
  if (stat(job.home.c_str(), &listing.home_status_) == 0) {
    listing.home_ = fs::canonical(job.home, error);
  }
  BH_ASSIGN(std::optional<Entry> top, listing.Find(folder, ""));
  if (!top || !top->is_folder()) return Fail(Code::kNotFound, "there is no such folder");
  listing.entries_.push_back(std::move(*top));
  return listing;
}

Result<std::vector<Entry>> FolderContents::Read(const Entry& folder) {
  BH_TRY(meter_.Advance());
  std::vector<Entry> entries;
  const TreeAccess access{.opens_closed = false, .shown = folder.source + '/'};
  BH_ASSIGN(const LayeredFolder opened, Reworded(LayeredFolder::Open({folder.source}, access),
                                                 "cannot read " + Printable(folder.source)));
  if (!opened.exists() && ModeAt(AT_FDCWD, folder.source.c_str()) != 0) {
    return SystemError(ENOTDIR, "cannot read " + Printable(folder.source));
  }
  if (!opened.exists() || IsTheKernels(opened.fd())) return entries;
  BH_TRY(opened.ForEach([&](const LayeredFolder::Entry& found) -> Result<void> {
    if (!IsCopied(found.status.st_mode) || Identity(found.status) == Identity(home_status_))
      return {};
    const Result<std::string> target = found.is_symlink() ? found.ReadLink() : std::string();
    if (!target) return {};
    entries.push_back({folder.name.empty() ? found.name : folder.name + '/' + found.name,
                       access.shown + found.name, found.status, *target});
    return {};
  }));
  return entries;
}

Result<std::optional<Entry>> FolderContents::Find(const fs::path& source, std::string name) const {
  std::error_code error;
  Entry entry{.name = std::move(name), .source = fs::canonical(source, error)};
  if (error == std::errc::no_such_file_or_directory) return std::optional<Entry>();
  if (error) return SystemError(error.value(), "cannot read " + Printable(source.native()));
  if (!home_.empty() && IsWithin(entry.source, home_)) {
    return Fail(Code::kInvalid, "{} is in $BULKHEAD_HOME, which no agent may see; move it out",
                Printable(entry.source));
  }
  if (stat(entry.source.c_str(), &entry.status) != 0) return Cannot("read", entry.source);
  return IsCopied(entry.status.st_mode) ? std::optional(std::move(entry)) : std::nullopt;
}

bool FolderContents::Has(const fs::path& source) const {
  return std::ranges::find(entries_, source.native(), &Entry::source) != entries_.end();
}

Result<void> FolderContents::Add(Entry entry) {
  BH_TRY(meter_.Afford(entries_.size(), 0));
  entries_.push_back(std::move(entry));
  return {};
}

Result<void> FolderContents::AddContents(const Entry& folder) {
  BH_ASSIGN(const std::vector<Entry> entries, Read(folder));
  for (const Entry& entry : entries) {
    BH_TRY(Add(entry));
    if (entry.is_folder()) BH_TRY(AddContents(entry));
  }
  return {};
}

Result<void> FolderContents::AddMadeUp(std::string name, std::string content) {
  Entry entry{.name = std::move(name), .text = std::move(content)};
  entry.status.st_mode = S_IFREG | 0644;
  entry.status.st_mtim.tv_nsec = UTIME_NOW;
  return Add(std::move(entry));
}

std::string FolderContents::Key() const {
  artifact::Sha256 hash;
  for (const auto& [name, source, status, text] : entries_) {
    hash.Add(Format("{} {} {:o} {} {}\n", name.size(), name, status.st_mode, text.size(), text));
    // A folder's times change with what is left out of it, too.
    if (S_ISREG(status.st_mode)) hash.Add(Stamp(status));
  }
  return hash.Finish().hex();
}

Stamps FolderContents::FileStamps() const {
  Stamps stamps;
  for (const Entry& entry : entries_) {
    if (S_ISREG(entry.status.st_mode)) stamps.Note(entry.name, entry.status);
  }
  return stamps;
}

Result<void> FolderContents::Copy(const std::function<bool(const Entry&)>& needed,
                                  const Stamps& earlier) const {
  std::map<std::pair<dev_t, ino_t>, const Entry*> copies;  // A file with many names has one.
  uint64_t total = 0;
  uint64_t changed = 0;
  for (const Entry& entry : entries_) {
    if (S_ISREG(entry.status.st_mode) && copies.emplace(Identity(entry.status), nullptr).second) {
      total += entry.status.st_size;
      if (!earlier.Unchanged(entry.name, entry.status)) changed += entry.status.st_size;
    }
  }
  ImportMeter meter(meter_.job());
  BH_TRY(meter.Afford(0, total));
  meter.Begin(Format("copying {} from {}", FormatSize(changed), top().source));
  BH_ASSIGN(RootWriter tree, RootWriter::Create(meter.job().into, meter));

  for (const Entry& entry : entries_) {
    const auto& [name, source, status, text] = entry;
    if (entry.is_folder()) {
      BH_TRY(tree.AddFolder(name, status.st_mode));
    } else if (S_ISLNK(status.st_mode)) {
      BH_TRY(tree.AddSymlink(name, text, status.st_mtim));
    } else if (source.empty()) {
      BH_TRY(tree.AddFile(name, status.st_mode, status.st_mtim,
                          [&](int file) { return WriteAll(file, entry.text); }));
    } else if (const Entry*& copy = copies[Identity(status)]; copy != nullptr) {
      BH_TRY(tree.AddHardLink(name, copy->name));
    } else {
      BH_ASSIGN(const bool copied, CopyFile(entry, earlier, tree, meter));
      if (copied) copy = &entry;
      if (copied || !needed || !needed(entry)) continue;
      return Fail(Code::kFailed, "{} was deleted meanwhile; try again", Printable(source));
    }
  }
  for (const Entry& entry : entries_) {
    if (entry.is_folder()) BH_TRY(tree.SetModified(entry.name, entry.status.st_mtim));
  }
  return {};
}

std::string Stamp(const struct stat& status) {
  return Format("{} {} {}.{} {}.{}\n", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

Stamps Stamps::Of(const fs::path& copy, uid_t owner) {
  Stamps stamps;
  struct stat status {};
  if (stat(copy.c_str(), &status) != 0 || status.st_uid != owner) return stamps;
  const Result<std::string> text = ReadFile(StampsFile(copy), kGiB);
  if (!text) return stamps;
  stamps.copy_ = copy;
  std::vector<std::string> fields = SplitSkippingEmpty(*text, '\0');
  for (size_t i = 0; i + 1 < fields.size(); i += 2) {
    stamps.by_name_[std::move(fields[i])] = std::move(fields[i + 1]);
  }
  return stamps;
}

std::optional<fs::path> Stamps::Unchanged(const std::string& name,
                                          const struct stat& original) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || found->second != Stamp(original)) return std::nullopt;
  return copy_ / name;
}

void Stamps::Note(const std::string& name, const struct stat& original) {
  by_name_[name] = Stamp(original);
}

Result<void> Stamps::SaveBeside(const fs::path& copy) const {
  std::string text;
  for (const auto& [name, stamp] : by_name_) text += Format("{}{}{}{}", name, '\0', stamp, '\0');
  return ReplaceFile(StampsFile(copy), text, /*sync=*/false);
}

}  // namespace bulkhead::imports
