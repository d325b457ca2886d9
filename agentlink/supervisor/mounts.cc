#include "agentlink/supervisor/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::supervisor {
namespace {

Result<void> WriteSetting(const char* path, const std::string& value) {
  const Fd file(open(path, O_WRONLY | O_CLOEXEC));
  if (!file || write(file.get(), value.data(), value.size()) < 0) {
    return FailErrno("cannot set up the warden's user namespace: {}", path);
  }
  return {};
}

Result<void> EnterMountNamespace() {
  const uid_t uid = geteuid();
  const gid_t gid = getegid();
  if (uid != 0) {
    if (unshare(CLONE_NEWUSER) != 0) return FailErrno("cannot make the warden's user namespace");
    BH_TRY(WriteSetting("/proc/self/setgroups", "deny"));
    BH_TRY(WriteSetting("/proc/self/uid_map", Format("{0} {0} 1", uid)));
    BH_TRY(WriteSetting("/proc/self/gid_map", Format("{0} {0} 1", gid)));
  }
  if (unshare(CLONE_NEWNS) != 0 || mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0) {
    return FailErrno("cannot make the warden's mount namespace");
  }
  return {};
}

Result<void> MountTmpfs(const std::string& at, const std::string& options) {
  if (mount("tmpfs", at.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, options.c_str()) != 0) {
    return FailErrno("cannot mount a tmpfs in the warden's namespace");
  }
  return {};
}

bool HasShape(const struct stat& status, MountShape shape) {
  if (shape == MountShape::kSymlink) return false;  // Its target may differ.
  return shape == MountShape::kFolder ? S_ISDIR(status.st_mode) : S_ISREG(status.st_mode);
}

// This runs with more rights than the agent has, so it goes one name at a time and follows no
// symlink.
class MountPointMaker {
 public:
  explicit MountPointMaker(std::optional<SandboxUser> owner) : owner_(owner) {}

  Result<void> Make(const fs::path& tree, const std::vector<MountPoint>& places) const {
    for (const MountPoint& place : places) {
      const Result<void> made = Make(tree, place);
      if (made) continue;
      return Fail(made.error().code, "cannot make room for {}: {}", Excerpt(place.path, 200),
                  made.error().message);
    }
    return {};
  }

 private:
  Result<void> Make(const fs::path& tree, const MountPoint& place) const {
    BH_ASSIGN(Fd here, Open(tree, O_PATH | O_DIRECTORY));
    const fs::path path = place.path;
    for (const fs::path& name : path.parent_path()) {
      BH_TRY(MakeEntry(here, {.path = name, .displaces = place.displaces}));
      here = Fd(openat(here.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
      if (!here) return FailErrno("cannot enter {}", Excerpt(name.native()));
    }
    return MakeEntry(here, {path.filename(), place.shape, place.content, place.displaces});
  }

  Result<void> MakeEntry(const Fd& folder, const MountPoint& entry) const {
    const fs::path path = fs::path(ProcPathOf(folder)) / entry.path;
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) return Create(path, entry);
    if (HasShape(status, entry.shape)) {
      const bool is_closed = S_ISDIR(status.st_mode) && (status.st_mode & S_IRWXU) != S_IRWXU;
      if (is_closed) chmod(path.c_str(), status.st_mode | S_IRWXU);
      return {};
    }
    if (!entry.displaces && !(entry.shape == MountShape::kSymlink && S_ISLNK(status.st_mode))) {
      return Fail(Code::kInvalid, "in this sandbox {} is {}; mount it elsewhere, such as /data",
                  Excerpt(entry.path),
                  S_ISLNK(status.st_mode) ? "a symlink" : Format("not a {}", NameOf(entry.shape)));
    }
    BH_TRY(Reworded(RemoveTree(path), "cannot remove " + Excerpt(entry.path)));
    return Create(path, entry);
  }

  Result<void> Create(const fs::path& path, const MountPoint& entry) const {
    bool made = false;
    if (entry.shape == MountShape::kFile) {
      const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
      made = file && WriteAll(file.get(), entry.content);
    } else {
      made =
          (entry.shape == MountShape::kFolder ? mkdir(path.c_str(), 0755)
                                              : symlink(entry.content.c_str(), path.c_str())) == 0;
    }
    if (made && (!owner_ || lchown(path.c_str(), owner_->uid, owner_->gid) == 0)) return {};
    return FailErrno("cannot create {}", Excerpt(entry.path));
  }

  std::optional<SandboxUser> owner_;
};

// The host's paths, opened before the stage can hide any of them.
using MountSources = std::map<std::string, Fd>;

Result<MountSources> OpenSources(const std::vector<Staged>& mounts) {
  MountSources sources;
  for (const Staged& staged : mounts) {
    std::vector<std::string> paths;
    if (const auto& overlay = staged.overlay) {
      paths = overlay->layers;
      paths.push_back(overlay->work);
      if (overlay->base) paths.push_back(*overlay->base);
    }
    if (staged.from) paths.push_back(*staged.from);
    for (const std::string& path : paths) {
      BH_ASSIGN(sources[path], Open(path, O_PATH));
    }
  }
  return sources;
}

Result<void> Bind(const Fd& source, const Staged& staged) {
  struct stat status {};
  const char* at = staged.at.c_str();
  if (fstat(source.get(), &status) != 0 ||
      (S_ISDIR(status.st_mode) ? mkdir(at, 0755) : mknod(at, S_IFREG | 0644, 0)) != 0 ||
      mount(ProcPathOf(source).c_str(), at, nullptr, MS_BIND | MS_REC, nullptr) != 0) {
    return FailErrno("cannot mount {}", staged.from.value_or(""));
  }
  return {};
}

// Folders are named by descriptor, which keeps commas out of the options and the host's paths out
// of the sandbox's mount table.
Result<void> MountOverlay(const Overlay& overlay, const Fd& upper, const std::string& at,
                          const MountSources& sources, const MountPointMaker& maker) {
  std::vector<std::string> lower;
  lower.reserve(overlay.layers.size() + 2);
  for (const std::string& layer : overlay.layers) lower.push_back(ProcPathOf(sources.at(layer)));
  if (!overlay.scaffold.empty()) {
    mkdir(lower.emplace_back(at + "-scaffold").c_str(), 0755);
    BH_TRY(maker.Make(lower.back(), overlay.scaffold));
  }
  if (overlay.base) lower.push_back(ProcPathOf(sources.at(*overlay.base)));

  const std::string work = ProcPathOf(sources.at(overlay.work));
  // The kernel refuses to mount while a passing overlay's mark is there.
  (void)RemoveTree(fs::path(work) / "work" / "incompat");
  const std::string options =
      Format("userxattr,index=off,{}lowerdir={},upperdir={},workdir={}",
             overlay.passing ? "volatile," : "", Join(lower, ":"), ProcPathOf(upper), work);
  mkdir(at.c_str(), 0755);
  if (mount("overlay", at.c_str(), "overlay", MS_NOSUID | MS_NODEV, options.c_str()) == 0)
    return {};
  return Fail(Code::kUnsupported,
              "cannot mount an overlay ({}); templates and `workspace` need Linux 5.11, and "
              "$BULKHEAD_HOME on a local file system such as ext4, XFS or Btrfs (in a container, "
              "on a volume)",
              std::strerror(errno));
}

}  // namespace

Result<void> Stage(const std::vector<Staged>& mounts, const std::optional<SandboxUser>& owner) {
  BH_TRY(EnterMountNamespace());
  BH_ASSIGN(const MountSources sources, OpenSources(mounts));
  BH_TRY(MountTmpfs(kStage, "mode=0755"));
  const MountPointMaker maker(owner);
  for (const Staged& staged : mounts) {
    if (!staged.from) {
      mkdir(staged.at.c_str(), 0755);
      BH_TRY(MountTmpfs(staged.at, Format("mode=1777,size={},nr_inodes={}", staged.tmpfs_size,
                                          staged.tmpfs_size / (4 * kKiB) + 64)));
    } else if (staged.overlay) {
      BH_TRY(MountOverlay(*staged.overlay, sources.at(*staged.from), staged.at, sources, maker));
    } else {
      BH_TRY(Bind(sources.at(*staged.from), staged));
    }
    BH_TRY(maker.Make(staged.at, staged.places));
  }
  // For each mount that it makes, bubblewrap reads the list of all mounts, and it needs none of
  // those under /sys. Only root may unmount them, and that affects only this namespace.
  umount2("/sys", MNT_DETACH);
  return {};
}

}  // namespace bulkhead::supervisor
