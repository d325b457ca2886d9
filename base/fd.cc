#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "base/format.h"

namespace bulkhead {
namespace {

// Whether the call that just failed should be made again.
bool ShouldRetry(int fd, int16_t events) {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd wanted{fd, events, 0};
  poll(&wanted, 1, -1);
  return true;
}

struct UnixAddress {
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  Fd folder;  // Keeps a /proc/self/fd path valid.
  sockaddr_un address{.sun_family = AF_UNIX};
};

Result<UnixAddress> AddressOf(const fs::path& path) {
  UnixAddress result;
  std::string name = path;
  if (name.size() >= sizeof result.address.sun_path) {
    BH_ASSIGN(result.folder, Open(path.parent_path(), O_PATH | O_DIRECTORY));
    name = ProcPathOf(result.folder) + '/' + path.filename().native();
  }
  name.copy(result.address.sun_path, sizeof result.address.sun_path - 1);
  return result;
}

}  // namespace

void Fd::Reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

Result<Fd> Open(const fs::path& path, int flags, mode_t mode) {
  Fd fd(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return FailErrno("cannot open {}", path.native());
  return fd;
}

Result<Pipe> MakePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno("cannot make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<SocketPair> MakeSocketPair(int flags) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket");
  }
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

std::string ProcPathOf(const Fd& file) { return Format("/proc/self/fd/{}", file.get()); }

Result<void> WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (!ShouldRetry(fd, POLLOUT)) {
      return FailErrno("cannot write");
    }
  }
  return {};
}

Result<std::string> ReadAll(int fd, size_t limit) {
  std::string bytes;
  std::array<char, 16384> chunk;
  while (const ssize_t count = read(fd, chunk.data(), chunk.size())) {
    if (count > 0) {
      bytes.append(chunk.data(), count);
      if (bytes.size() > limit) return Fail(Code::kTooLarge, "more than {} bytes", limit);
    } else if (!ShouldRetry(fd, POLLIN)) {
      return FailErrno("cannot read");
    }
  }
  return bytes;
}

Result<std::string> ReadFile(const fs::path& path, size_t limit) {
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY));
  Result<std::string> bytes = ReadAll(file.get(), limit);
  if (!bytes) return Fail(bytes.error().code, "{}: {}", path.native(), bytes.error().message);
  return bytes;
}

Result<void> ReplaceFile(const fs::path& path, std::string_view bytes, bool sync) {
  const std::string draft = path.native() + ".new";
  BH_ASSIGN(const Fd file, Open(draft, O_WRONLY | O_CREAT | O_TRUNC));
  if (auto written = WriteAll(file.get(), bytes); !written) {
    return Fail(written.error().code, "{}: {}", path.native(), written.error().message);
  }
  if (sync && fdatasync(file.get()) != 0) return FailErrno("cannot sync {}", path.native());
  if (rename(draft.c_str(), path.c_str()) != 0) return FailErrno("cannot write {}", path.native());
  return sync ? SyncFolder(path.parent_path()) : Result<void>();
}

Result<void> SyncFolder(const fs::path& folder) {
  BH_ASSIGN(const Fd fd, Open(folder, O_RDONLY | O_DIRECTORY));
  if (fsync(fd.get()) != 0) return FailErrno("cannot sync {}", folder.native());
  return {};
}

Result<Fd> ListenUnix(const fs::path& path, mode_t mode) {
  BH_ASSIGN(const UnixAddress address, AddressOf(path));
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (fd) unlink(path.c_str());
  if (!fd || bind(fd.get(), address.get(), sizeof address.address) != 0 ||
      chmod(path.c_str(), mode) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    return FailErrno("cannot listen on {}", path.native());
  }
  return fd;
}

Result<Fd> ConnectUnix(const fs::path& path) {
  BH_ASSIGN(const UnixAddress address, AddressOf(path));
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd || connect(fd.get(), address.get(), sizeof address.address) != 0) {
    return FailErrno("cannot connect to {}", path.native());
  }
  return fd;
}

}  // namespace bulkhead
