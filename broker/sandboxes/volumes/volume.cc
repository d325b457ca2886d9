#include "broker/sandboxes/volumes/volume.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/folder_sink.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::sandbox {
namespace {

// For a volume that was last used by another kind of sandbox, or under another sandbox_uid.
Result<void> HandOver(const fs::path& root, uid_t uid, gid_t gid) {
  BH_TRY(WalkBottomUp(root, [&](int folder, const char* name, bool is_folder) -> Result<void> {
    struct stat status {};
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
    // An agent that ran as root, without a sandbox, may have linked to a file of the host's.
    if (!is_folder && status.st_nlink > 1 && status.st_uid == 0) return {};
    if (fchownat(folder, name, uid, gid, AT_SYMLINK_NOFOLLOW) == 0) return {};
    return FailErrno("cannot give {} to user {}", Excerpt(name), uid);
  }));
  if (lchown(root.c_str(), uid, gid) == 0) return {};
  return FailErrno("cannot give a volume to user {} (the config file's sandbox_uid)", uid);
}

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
    BH_ASSIGN(FolderSink folder, FolderSink::Create(folder_, FolderSink::IfTaken::kReplace));
    BH_ASSIGN(folder, AddFolder(folder, to));
    for (const fs::path& part : file.to.parent_path()) {
      BH_ASSIGN(folder, AddFolder(folder, to /= part));
    }
    return AddEntry(from, folder, file.to);
  }

  std::string Stamp() { return digest_.Finish().hex(); }

 private:
  void DigestName(std::string_view kind, const fs::path& to) {
    digest_.Add(Format("{} {} {}", kind, to.native().size(), to.native()));
  }

  // `to` is the entry's path in the seed, and `parent` holds it.
  Result<void> AddEntry(const fs::path& from, const FolderSink& parent, const fs::path& to) {
    const mode_t mode = ModeAt(AT_FDCWD, from.c_str());
    if (mode == 0) return FailErrno("cannot read {}", from.native());
    if (S_ISREG(mode)) return AddFile(from, parent, to, (mode & S_IXUSR) != 0);
    if (S_ISLNK(mode)) return AddSymlink(from, parent, to);
    if (S_ISDIR(mode)) return from == home_ ? Result<void>() : AddTree(from, parent, to);
    return Fail(Code::kInvalid, "{} is not a file, a folder or a symlink; leave it out of `files`",
                from.native());
  }

  Result<FolderSink> AddFolder(const FolderSink& parent, const fs::path& to) {
    DigestName("folder", to);
    const fs::path path = (folder_ / to).lexically_normal();
    // A target such as "." names the folder that is open already.
    Result<FolderSink> folder = FolderSink::IsBaseName(to.filename().native())
                                    ? parent.AddFolder(to.filename(), 0755)
                                    : FolderSink::Create(path, FolderSink::IfTaken::kReplace);
    if (folder) BH_TRY(SetAttributes(folder->fd(), {.mode = 0755}));
    return Reworded(std::move(folder), "cannot create " + path.native());
  }

  Result<void> AddTree(const fs::path& from, const FolderSink& parent, const fs::path& to) {
    BH_ASSIGN(const FolderSink folder, AddFolder(parent, to));
    const Result<Fd> source = OpenFolderAt(AT_FDCWD, from.c_str(), from.native());
    BH_ASSIGN(const std::vector<std::string> names,
              Reworded(source ? ListFolder(source->get(), from.native()) : source.error(),
                       "cannot read " + from.native()));
    for (const std::string& name : names) BH_TRY(AddEntry(from / name, folder, to / name));
    return {};
  }

  Result<void> AddSymlink(const fs::path& from, const FolderSink& parent, const fs::path& to) {
    DigestName("symlink", to);
    const Result<std::string> target = ReadLinkAt(AT_FDCWD, from.c_str(), from.native());
    BH_TRY(Reworded(target ? parent.AddSymlink(to.filename(), *target) : target.error(),
                    "cannot copy " + from.native()));
    digest_.Add(Format("{} {}", target->size(), *target));
    return {};
  }

  Result<void> AddFile(const fs::path& from, const FolderSink& parent, const fs::path& to,
                       bool executable) {
    DigestName(executable ? "program" : "file", to);
    BH_ASSIGN(const Fd source, OpenFileAt(AT_FDCWD, from.c_str(), from.native()));
    BH_ASSIGN(const Fd copy, parent.AddFile(to.filename(), S_IRUSR | S_IWUSR));
    fchmod(copy.get(), executable ? 0755 : 0644);
    const ByteSink write = [&](std::string_view piece) -> Result<void> {
      digest_.Add(piece);
      const Result<void> written = WriteAll(copy.get(), piece);
      if (written) return {};
      return Fail(written.error().code, "cannot copy {}: {}", from.native(),
                  written.error().message);
    };
    BH_ASSIGN(const uint64_t size, ReadInto(write, source.get(), from.native()));
    digest_.Add(Format(" {}\n", size));
    return {};
  }

  fs::path folder_;
  fs::path home_;
  artifact::Sha256 digest_;
};

Result<Seed> Take(const std::vector<topologies::File>& files, const fs::path& draft,
                  const fs::path& home) {
  std::error_code error;
  SeedCopier snapshot(draft, fs::weakly_canonical(home, error));
  BH_TRY(MakeFolders(draft));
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

Result<void> PrepareVolume(const Volume& volume, uid_t uid, gid_t gid) {
  BH_TRY(PrepareFolder(volume.workspace(), uid, gid));
  return PrepareFolder(volume.home(), uid, gid);
}

Result<void> PrepareFolder(const fs::path& part, uid_t uid, gid_t gid) {
  BH_TRY(MakeFolders(part));
  struct stat status {};
  if (lstat(part.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) {
    return Fail(Code::kFailed, "{} is not a folder; remove it", part.native());
  }
  if (status.st_uid != uid) BH_TRY(HandOver(part, uid, gid));
  if ((status.st_mode & S_IRWXU) != S_IRWXU) chmod(part.c_str(), status.st_mode | S_IRWXU);
  return {};
}

Result<Seed> SnapshotFiles(const std::vector<topologies::File>& files, const fs::path& seeds,
                           const fs::path& home) {
  const fs::path draft = seeds / ("draft-" + RandomHex(8));
  Result<Seed> seed = Take(files, draft, home);
  const Result<void> removed = RemoveTree(draft);
  if (seed && !removed) return removed.error();
  return seed;
}

}  // namespace bulkhead::sandbox
