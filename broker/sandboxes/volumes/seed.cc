#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/volumes/volume.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;

// Copies files into a folder that any user may read, and digests what it copies.
class SeedCopier {
 public:
  SeedCopier(fs::path folder, fs::path home) : folder_(std::move(folder)), home_(std::move(home)) {}

  // A symlink that the topology itself names is followed, and those inside a folder are kept.
  Result<void> Add(const topologies::File& file) {
    std::error_code error;
    const fs::path from = fs::canonical(file.from, error);
    if (error) return SystemError(error.value(), "cannot read " + file.from.native());
    fs::path to;
    BH_TRY(AddFolder(to));
    for (const fs::path& part : file.to.parent_path()) BH_TRY(AddFolder(to /= part));
    return AddEntry(from, file.to);
  }

  std::string Stamp() { return digest_.Finish().hex(); }

 private:
  // Digests an entry's kind and name, and clears its place of what an earlier entry put there.
  Result<fs::path> Begin(std::string_view kind, const fs::path& to) {
    digest_.Add(Format("{} {} {}", kind, to.native().size(), to.native()));
    fs::path path = (folder_ / to).lexically_normal();
    std::error_code error;
    if (kind != "folder" || !fs::is_directory(fs::symlink_status(path, error))) {
      BH_TRY(RemoveTree(path));
    }
    return path;
  }

  Result<void> AddEntry(const fs::path& from, const fs::path& to) {
    struct stat status {};
    if (lstat(from.c_str(), &status) != 0) return FailErrno("cannot read {}", from.native());
    if (S_ISREG(status.st_mode)) return AddFile(from, to, (status.st_mode & S_IXUSR) != 0);
    if (S_ISLNK(status.st_mode)) return AddSymlink(from, to);
    if (S_ISDIR(status.st_mode)) return from == home_ ? Result<void>() : AddTree(from, to);
    return Fail(Code::kInvalid, "{} is not a file, a folder or a symlink; leave it out of `files`",
                from.native());
  }

  Result<void> AddFolder(const fs::path& to) {
    BH_ASSIGN(const fs::path path, Begin("folder", to));
    if ((mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) || chmod(path.c_str(), 0755) != 0) {
      return FailErrno("cannot create {}", path.native());
    }
    return {};
  }

  Result<void> AddTree(const fs::path& from, const fs::path& to) {
    BH_TRY(AddFolder(to));
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(from, error), end; entry != end; entry.increment(error)) {
      entries.push_back(entry->path());
    }
    if (error) return SystemError(error.value(), "cannot read " + from.native());
    std::ranges::sort(entries);
    for (const fs::path& entry : entries) BH_TRY(AddEntry(entry, to / entry.filename()));
    return {};
  }

  Result<void> AddSymlink(const fs::path& from, const fs::path& to) {
    BH_ASSIGN(const fs::path path, Begin("symlink", to));
    std::error_code error;
    const fs::path target = fs::read_symlink(from, error);
    if (!error) fs::create_symlink(target, path, error);
    if (error) return SystemError(error.value(), "cannot copy " + from.native());
    digest_.Add(Format("{} {}", target.native().size(), target.native()));
    return {};
  }

  Result<void> AddFile(const fs::path& from, const fs::path& to, bool executable) {
    BH_ASSIGN(const fs::path path, Begin(executable ? "program" : "file", to));
    BH_ASSIGN(const Fd source, Open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    BH_ASSIGN(const Fd copy, Open(path, O_WRONLY | O_CREAT | O_EXCL));
    fchmod(copy.get(), executable ? 0755 : 0644);
    while (const ssize_t count = read(source.get(), buffer_.data(), buffer_.size())) {
      if (count < 0) return FailErrno("cannot read {}", from.native());
      const std::string_view piece(buffer_.data(), count);
      digest_.Add(piece);
      if (const Result<void> written = WriteAll(copy.get(), piece); !written) {
        return Fail(written.error().code, "cannot copy {}: {}", from.native(),
                    written.error().message);
      }
    }
    digest_.Add(Format(" {}\n", lseek(copy.get(), 0, SEEK_CUR)));
    return {};
  }

  fs::path folder_;
  fs::path home_;
  std::string buffer_ = std::string(128 * kKiB, '\0');
  artifact::Sha256 digest_;
};

Result<Seed> Take(const std::vector<topologies::File>& files, const fs::path& draft,
                  const fs::path& home) {
  std::error_code error;
  SeedCopier snapshot(draft, fs::weakly_canonical(home, error));
  fs::create_directories(draft, error);
  if (error) return SystemError(error.value(), "cannot create " + draft.native());
  chmod(draft.c_str(), 0755);
  for (const topologies::File& file : files) BH_TRY(snapshot.Add(file));
  Seed seed{.stamp = snapshot.Stamp()};
  seed.folder = draft.parent_path() / seed.stamp;
  // One that is there already has the same content, and a sandbox may be reading it.
  if (rename(draft.c_str(), seed.folder.c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST) {
    return FailErrno("cannot create {}", seed.folder.native());
  }
  return seed;
}

}  // namespace

Result<Seed> SnapshotFiles(const std::vector<topologies::File>& files, const fs::path& seeds,
                           const fs::path& home) {
  const fs::path draft = seeds / ("draft-" + RandomHex(8));
  Result<Seed> seed = Take(files, draft, home);
  const Result<void> removed = RemoveTree(draft);
  if (seed && !removed) return removed.error();
  return seed;
}

}  // namespace bulkhead::sandbox
