#include "frontends/cli/doctor_broker.h"

#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/library/control.h"

namespace bulkhead::cli {
namespace {

constexpr Duration kWaitLimit = std::chrono::seconds(30);

Error Interrupted() { return {Code::kCancelled, "interrupted"}; }

}  // namespace

Result<std::unique_ptr<ScratchBroker>> ScratchBroker::Open() {
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  BH_ASSIGN(const Home home, Home::Open());
  std::string scratch = home.root() / "doctor-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return FailErrno("cannot create {}", scratch);
  std::unique_ptr<ScratchBroker> broker(new ScratchBroker(scratch, interruption));
  if (mkdir(broker->folder().c_str(), 0755) != 0) return FailErrno("cannot write to {}", scratch);
  setenv("BULKHEAD_HOME", (scratch + "/home").c_str(), /*replace=*/1);
  BH_ASSIGN(broker->launcher_, client::Launcher::Find());
  BH_ASSIGN(broker->channel_, client::Connect(*broker->launcher_));
  return broker;
}

ScratchBroker::~ScratchBroker() {
  if (const Result<void> closed = Close(); !closed) {
    Note(Format("{} is left behind: {}", scratch_.native(), closed.error().message));
  }
}

Result<void> ScratchBroker::Close() {
  channel_.reset();
  if (launcher_) BH_TRY(client::ShutDown(*launcher_, /*leave_running=*/false));
  return Reworded(RemoveTree(scratch_), "cannot remove it");
}

Result<void> ScratchBroker::Start(const Trial& trial) {
  if (std::exchange(has_session_, false)) BH_TRY(Call(control::Remove{}));
  channel_->SetSession(std::nullopt);
  const control::TopologySource source{
      .text = {Format("durability: process\nagents:\n  probe: {{run: [sh, -ec, {}], {}}}\n{}\n",
                      QuoteJson(trial.script), trial.keys, trial.top)},
      .path = {folder() / "doctor.yaml"},
      .home = {folder()}};
  BH_ASSIGN(const control::Up::Answer started, Call(control::Up{.topology = source}));
  channel_->SetSession(started.session.name);
  has_session_ = true;
  return {};
}

Result<control::AgentInfo> ScratchBroker::AwaitEnd() {
  control::AgentInfo agent;
  BH_TRY(Until("the agent did not end", Duration(10), [&]() -> Result<bool> {
    BH_ASSIGN(const control::Ps::Answer listed, Call(control::Ps{}));
    for (const control::SessionInfo& session : listed.sessions) {
      if (!session.agents.empty()) agent = session.agents.front();
    }
    return agent.ended.has_value();
  }));
  return agent;
}

Result<std::string> ScratchBroker::Output() {
  std::string text;
  for (control::Logs logs;;) {
    BH_ASSIGN(control::Logs::Answer page, Call(logs));
    if (page.output.empty()) return text;
    for (const control::Output& output : page.output) text += output.data.data;
    logs.cursor = std::move(page.cursor);
  }
}

Result<void> ScratchBroker::Until(std::string_view what, Duration interval,
                                  const std::function<Result<bool>()>& ready) const {
  const auto deadline = std::chrono::steady_clock::now() + kWaitLimit;
  while (std::chrono::steady_clock::now() < deadline) {
    BH_ASSIGN(const bool is_ready, ready());
    if (is_ready) return {};
    pollfd interrupted{interruption_.fd(), POLLIN, 0};
    if (poll(&interrupted, 1, static_cast<int>(interval.count())) > 0) return Interrupted();
  }
  return Fail(Code::kTimeout, "{} within {}", what, FormatDuration(kWaitLimit));
}

Result<agentlink::Answered> ScratchBroker::Await(agentlink::CallId call, std::string_view op) {
  const std::array wake{interruption_.fd()};
  BH_ASSIGN(auto answered, channel_->Next(agentlink::DeadlineAfter(kWaitLimit), wake));
  if (answered) return std::move(*answered);
  channel_->Abandon(call);
  if (interruption_.Happened()) return Interrupted();
  return Fail(Code::kTimeout, "`{}` had no answer within {}", op, FormatDuration(kWaitLimit));
}

}  // namespace bulkhead::cli
