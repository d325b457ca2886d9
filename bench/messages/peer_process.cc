#include "bench/messages/peer_process.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::bench {

Result<std::unique_ptr<PeerProcess>> PeerProcess::Start(TestBroker& test_broker,
                                                        std::vector<std::string> words) {
  std::unique_ptr<PeerProcess> child(
      new PeerProcess(test_broker, std::filesystem::path(words.front()).filename()));
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno("cannot make a socket pair");
  }
  child->socket_.Reset(ends[0]);
  const Fd theirs(ends[1]);
  child->errors_.Reset(memfd_create("stderr", MFD_CLOEXEC));
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  child->pid_ = fork();
  if (child->pid_ < 0) return FailErrno("cannot fork");
  if (child->pid_ > 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setsid();  // Ctrl-C is for the harness, which ends it.
  dup2(theirs.get(), STDIN_FILENO);
  dup2(theirs.get(), STDOUT_FILENO);
  dup2(child->errors_.get(), STDERR_FILENO);
  // So that a Unix socket can have a short name, however long $TMPDIR is.
  if (chdir(test_broker.scratch().c_str()) == 0) execv(argv.front(), argv.data());
  perror(argv.front());
  _exit(127);
}

PeerProcess::~PeerProcess() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Result<void> PeerProcess::WriteLine(const std::string& line) {
  return WriteAll(socket_.get(), line + "\n");
}

Result<std::string> PeerProcess::ReadLine(Duration timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  while (unread_.find('\n') == std::string::npos) {
    if (Clock::now() > deadline) {
      return Fail(Code::kTimeout, "{} was silent for {}", name_, FormatDuration(timeout));
    }
    BH_TRY(ReadSome(std::chrono::seconds(1)));
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

Result<void> PeerProcess::Await(const std::function<bool()>& ready) {
  for (const auto deadline = Clock::now() + kHangTimeout; !ready();) {
    if (Clock::now() > deadline) return Fail(Code::kTimeout, "{} does not start", name_);
    BH_TRY(ReadSome(Duration(2)));
  }
  return {};
}

Result<void> PeerProcess::ReadSome(Duration within) {
  pollfd readable{socket_.get(), POLLIN, 0};
  const int ready = poll(&readable, 1, static_cast<int>(within.count()));
  BH_TRY(test_broker_.Pause(Duration(0)));
  if (ready <= 0) return {};
  std::array<char, 16 * kKiB> buffer;
  const ssize_t count = read(socket_.get(), buffer.data(), buffer.size());
  if (count > 0) {
    unread_.append(buffer.data(), count);
    return {};
  }
  lseek(errors_.get(), 0, SEEK_SET);
  BH_ASSIGN(std::string said, ReadAll(errors_.get(), kMiB));
  said = unread_ + said;
  while (said.ends_with('\n')) said.pop_back();
  return Fail(Code::kFailed, "{} ended: {}", name_, said.substr(said.rfind('\n') + 1));
}

}  // namespace bulkhead::bench
