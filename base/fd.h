#pragma once

// Descriptors, and the blocking calls that open, read and write whole files, pipes and Unix
// sockets.

#include <sys/types.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/path.h"
#include "base/result.h"

namespace bulkhead {

// Owns a descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept {
    Reset(other.Release());
    return *this;
  }
  ~Fd() { Reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }
  void Reset(int fd = -1);

 private:
  int fd_ = -1;
};

// Every descriptor that is made here is closed on exec.
Result<Fd> Open(const fs::path& path, int flags, mode_t mode = 0600);

struct Pipe {
  Fd read;
  Fd write;
};
Result<Pipe> MakePipe();

struct SocketPair {
  Fd ours;
  Fd theirs;
};
// Connected Unix stream sockets. `flags` may be SOCK_NONBLOCK.
Result<SocketPair> MakeSocketPair(int flags = 0);

// A path in /proc that leads to an open file, for calls that take no descriptor.
std::string ProcPathOf(const Fd& file);

// WriteAll and ReadAll wait even if the descriptor is non-blocking.
Result<void> WriteAll(int fd, std::string_view bytes);
// Reads to the end, and fails with kTooLarge past `limit` bytes.
Result<std::string> ReadAll(int fd, size_t limit);

Result<std::string> ReadFile(const fs::path& path, size_t limit);
// Readers see the old content or the new. With `sync` it is on disk on return.
Result<void> ReplaceFile(const fs::path& path, std::string_view bytes, bool sync);
Result<void> SyncFolder(const fs::path& folder);

// These two take a path of any length, though a socket address holds 107 bytes. The listener is
// non-blocking and replaces a stale socket; the connection blocks.
Result<Fd> ListenUnix(const fs::path& path, mode_t mode);
Result<Fd> ConnectUnix(const fs::path& path);

}  // namespace bulkhead
