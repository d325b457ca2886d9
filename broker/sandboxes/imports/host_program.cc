#include "broker/sandboxes/imports/host_program.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/fd.h"
#include "base/format.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::imports {
namespace {

constexpr int kPatienceMs = 200;
constexpr size_t kMaxOutput = 1 * kGiB;
constexpr size_t kShownErrors = 1000;

// What a program has printed on one stream. That is a pipe, so that a program which outlives the
// broker ends when it next prints.
struct ProgramOutput {
  void Read() {
    std::array<char, 64 * kKiB> buffer;
    const ssize_t count = read(ours.get(), buffer.data(), buffer.size());
    if (count > 0) text.append(buffer.data(), count);
    if (count == 0 || (count < 0 && errno != EINTR)) ours.Reset();
  }

  Fd ours;
  std::string text;
};

Result<pid_t> StartProgram(const HostProgram& program, ProgramOutput& out, ProgramOutput& errors) {
  const std::string& name = program.argv[0];
  const fs::path found = FindOnPath(name);
  if (found.empty()) {
    return Fail(Code::kNotFound,
                "that needs {0}, which is not on the broker's PATH; install it (apt install {0}, "
                "or dnf install {0})",
                name);
  }
  BH_ASSIGN(Pipe out_pipe, MakePipe());
  BH_ASSIGN(Pipe error_pipe, MakePipe());
  out.ours = std::move(out_pipe.read);
  errors.ours = std::move(error_pipe.read);
  return Reworded(Spawn({.program = found,
                         .argv = program.argv,
                         .env = program.env,
                         .fds = {kDevNull, out_pipe.write.get(), error_pipe.write.get()},
                         .folder = program.folder}),
                  "cannot run " + name);
}

Result<void> Drain(ProgramOutput& out, ProgramOutput& errors,
                   const std::function<Result<void>()>& meanwhile) {
  while (out.ours || errors.ours) {
    std::array<pollfd, 2> ready = {{{out.ours.get(), POLLIN, 0}, {errors.ours.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), kPatienceMs);
    if (ready[0].revents != 0) out.Read();
    if (ready[1].revents != 0) errors.Read();
    if (errors.text.size() > kShownErrors)
      errors.text = std::string(LastBytes(errors.text, kShownErrors));
    if (out.text.size() > kMaxOutput) return Fail(Code::kTooLarge, "a program printed too much");
    BH_TRY(meanwhile());
  }
  return {};
}

}  // namespace

Result<std::string> Run(const HostProgram& program,
                        const std::function<Result<void>()>& meanwhile) {
  ProgramOutput out;
  ProgramOutput errors;
  BH_ASSIGN(const pid_t pid, StartProgram(program, out, errors));
  const Result<void> drained = Drain(out, errors, meanwhile);
  if (!drained) kill(-pid, SIGKILL);
  const int status = WaitForChild(pid);
  BH_TRY(drained);
  if (status == 0) return std::move(out.text);
  return Fail(Code::kFailed, "{} failed: {}", program.argv[0],
              Printable(Join(SplitSkippingEmpty(errors.text, '\n'), " ")));
}

}  // namespace bulkhead::imports
