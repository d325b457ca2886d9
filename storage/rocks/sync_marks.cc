#include "storage/rocks/sync_marks.h"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "base/format.h"
#include "base/units.h"
#include "storage/rocks/checksum.h"
#include "storage/rocks/stamps.h"

namespace bulkhead::storage {
namespace {

Result<void> CheckFile(const std::filesystem::path& path, SyncMarks::Mark mark) {
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY));
  const std::string name = path.filename();
  std::string chunk(64 * kKiB, '\0');
  uint32_t checksum = 0;
  for (uint64_t left = mark.length; left > 0;) {
    const ssize_t count = read(file.get(), chunk.data(), std::min<uint64_t>(left, chunk.size()));
    if (count < 0) return FailErrno("cannot read {}", name);
    if (count == 0)
      return Fail(Code::kStorage, "{} has lost {} bytes that were synced", name, left);
    checksum = Checksum(std::string_view(chunk).substr(0, count), checksum);
    left -= count;
  }
  if (checksum != mark.checksum) {
    return Fail(Code::kStorage, "{} has changed since it was synced", name);
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<SyncMarks>> SyncMarks::Verify(const std::filesystem::path& folder) {
  std::unique_ptr<SyncMarks> marks(new SyncMarks(folder / "SYNCED"));
  if (const Result<void> loaded = marks->Load(); !loaded) {
    return Fail(Code::kStorage,
                "{}. To go on with what precedes the damage and lose the rest, copy the store "
                "somewhere safe and delete {}",
                Damaged(folder, loaded.error().message).message, marks->path_.native());
  }
  return marks;
}

Result<void> SyncMarks::Set(const std::string& file, Mark mark) {
  const std::lock_guard lock(mutex_);
  marks_[file] = mark;
  return Save();
}

Result<void> SyncMarks::Forget(const std::string& file) {
  {
    const std::lock_guard lock(mutex_);
    if (marks_.erase(file) == 0) return {};
    BH_TRY(Save());
  }
  if (fdatasync(file_.get()) != 0) return FailErrno("cannot sync {}", path_.native());
  return {};
}

Result<void> SyncMarks::Load() {
  if (access(path_.c_str(), F_OK) != 0) return {};
  BH_ASSIGN(const std::string text, ReadSealed(path_));
  std::istringstream lines(text);
  std::string file;
  for (Mark mark; lines >> file >> mark.length >> mark.checksum;) {
    BH_TRY(CheckFile(path_.parent_path() / file, mark));
    marks_[file] = mark;
  }
  return {};
}

Result<void> SyncMarks::Save() {
  std::string text;
  for (const auto& [file, mark] : marks_) {
    text += Format("{} {} {}\n", file, mark.length, mark.checksum);
  }
  // One sector, overwritten in place: that is atomic, and needs neither room nor a sync.
  constexpr size_t kSector = 512;
  std::string sealed = Seal(text);
  sealed.resize(std::max(sealed.size(), kSector), '\n');
  if (!file_) {
    BH_TRY(ReplaceFile(path_, sealed, /*sync=*/true));
    BH_ASSIGN(file_, Open(path_, O_WRONLY));
  } else if (pwrite(file_.get(), sealed.data(), sealed.size(), 0) != std::ssize(sealed)) {
    return FailErrno("cannot write {}", path_.native());
  }
  return {};
}

}  // namespace bulkhead::storage
