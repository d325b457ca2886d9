#include "tests/broker/sandboxes/rig.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "base/fd.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/loop/asio.h"

namespace bulkhead::sandbox {
namespace {

namespace fs = std::filesystem;
using std::chrono_literals::operator""ms;

void Repeat(const std::function<void()>& step, const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    step();
  }
}

}  // namespace

Scratch::Scratch() : top_("/tmp/bulkhead-test-" + RandomHex(8)) {
  fs::create_directories(home());
  chmod(top_.c_str(), 0755);
  chmod(home().parent_path().c_str(), 0700);
}

Scratch::~Scratch() { EXPECT_TRUE(RemoveTree(top_)); }

void WriteText(const fs::path& path, std::string_view text, mode_t mode) {
  if (fs::create_directories(path.parent_path())) chmod(path.parent_path().c_str(), 0755);
  std::ofstream(path) << text;
  chmod(path.c_str(), mode);
}

Rig::Rig() : options_{.home = scratch_.home(), .agentlink = AGENTLINK_PROGRAM} {
  options_.machine.busctl = scratch_.top() / "none";  // So that the tests stay in their own scope.
  OpenLog();
}

Rig::~Rig() {
  for (const auto& watched : lives_) {
    watched->life.reset();
    Reap(watched->spec.folder);
  }
  loop_.context().restart();
  loop_.Stop();
  loop_.Run();
}

void Rig::OpenLog() { log_ = std::make_shared<OutputLog>(scratch_.home() / "log", 64 * kMiB); }

Backend& Rig::sandboxes() {
  const auto report = [](const std::string& failure) { ADD_FAILURE() << failure; };
  return sandboxes_ ? *sandboxes_ : sandboxes_.emplace(loop_, options_, report);
}

fs::path Rig::Workspace() const { return Volume{scratch_.home() / "volume"}.workspace(); }

void Rig::Until(const std::function<bool()>& done) {
  Timer busy(loop_);  // The loop would stop when it has nothing to wait for.
  busy.Set(std::chrono::hours(1), [] {});
  loop_.context().restart();
  Repeat([&] { loop_.context().run_one_for(5ms); }, done);
}

void Rig::WithoutBrokerUntil(const std::function<bool()>& done) {
  Repeat([] { std::this_thread::sleep_for(2ms); }, done);
}

LifeSpec Rig::Spec(const std::string& script) {
  LifeSpec spec{.session = "team", .instance = "coder.1", .number = ++last_life_};
  spec.agent = {.name = "coder", .sandbox = kind_};
  if (!script.empty()) spec.agent.run = {"sh", "-c", script};
  spec.folder = scratch_.home() / Format("life-{}", spec.number);
  spec.volume = Workspace().parent_path();
  spec.log = log_;
  return spec;
}

Watched& Rig::Watch(const LifeSpec& spec, bool adopt) {
  Watched& watched = *lives_.emplace_back(std::make_unique<Watched>(Watched{spec}));
  const BoxEvents events{[&watched] { EXPECT_FALSE(std::exchange(watched.started, true)); },
                         [&watched](const Ending& ending) {
                           EXPECT_FALSE(watched.ending);
                           watched.ending = ending;
                         },
                         nullptr,
                         [&watched](uint16_t port, Fd socket) {
                           watched.connections.emplace_back(port, std::move(socket));
                         }};
  watched.life = adopt ? sandboxes().Adopt(spec, events) : *sandboxes().Create(spec, events);
  return watched;
}

Watched& Rig::Start(const LifeSpec& spec) { return Watch(spec, false); }

Watched& Rig::Started(const LifeSpec& spec) {
  Watched& watched = Start(spec);
  Until([&] { return watched.started || watched.ending; });
  if (!watched.started) throw std::runtime_error(watched.ending.value_or(Ending{}).Describe());
  return watched;
}

void Rig::Crash(Watched& watched) {
  watched.life.reset();
  OpenLog();
}

Watched& Rig::Adopt(LifeSpec spec) {
  spec.log = log_;
  return Watch(spec, true);
}

Ending Rig::EndOf(Watched& watched) {
  Until([&] { return watched.ending.has_value(); });
  return watched.ending.value_or(Ending{});
}

void Rig::Reap(const fs::path& life_folder) {
  const Result<void> reaped = Await(tasks_.Start(sandboxes().Reap(life_folder)));
  EXPECT_TRUE(reaped) << reaped.error().message;
}

std::string Rig::Printed(const Watched& watched, StdStream stream) {
  std::string text;
  for (const OutputRecord& record : log_->Read(0, SIZE_MAX, watched.spec.number).records) {
    if (record.stream == stream) text += record.data;
  }
  return text;
}

std::string Rig::OutputOf(const LifeSpec& spec) {
  Watched& watched = Start(spec);
  const Ending ending = EndOf(watched);
  EXPECT_EQ(ending.Describe(), "exited with code 0") << Printed(watched, StdStream::kStderr);
  return Printed(watched);
}

ExecOutput Rig::ReadToEnd(SandboxCommand& exec) {
  ExecOutput all;
  const std::function<void(ExecOutput)> take = [&](const ExecOutput& output) {
    all.out += output.out;
    all.err += output.err;
    all.exit_code = output.exit_code;
    all.timed_out = output.timed_out;
    if (!output.exit_code) exec.Read(take);
  };
  exec.Read(take);
  Until([&] { return all.exit_code.has_value(); });
  return all;
}

int Rig::CountProcesses(const std::string& marker) {
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    Result<std::string> line = ReadFile(entry.path() / "cmdline", kMiB);
    if (!line) continue;
    std::ranges::replace(*line, '\0', ' ');
    count += line->starts_with(marker) ? 1 : 0;
  }
  return count;
}

std::string Rig::UniqueSleep() {
  static int count = 0;
  return Format("sleep 200.{:08}{:04}", getpid(), ++count);
}

}  // namespace bulkhead::sandbox
