#include "tests/broker/sessions/shell.h"

#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sessions {
namespace {

class OperatorConnection : public CallConnection {
 public:
  OperatorConnection(const CallServices& services, gate::Connection& connection,
                     Directory::Session session)
      : CallConnection(services, connection), session_(std::move(session)) {}

 private:
  void OnCall(const CallFrame& request) override {
    Dispatch(session_, core::kOperatorLife, request);
  }

  Directory::Session session_;
};

}  // namespace

std::filesystem::path Shell::MakeHome() {
  std::filesystem::path home =
      std::filesystem::temp_directory_path() / ("bulkhead-shell-" + RandomHex(8));
  std::filesystem::create_directory(home);
  return home;
}

Shell::~Shell() {
  disk_.HoldSyncs(false);
  listener_.reset();
  gate::RunReady(loop_);
  loop_.Stop();
  loop_.Run();  // Waits for the work that is off the loop.
  artifacts_.reset();
  store_.Close();
  std::filesystem::remove_all(home_);
}

void Shell::Open(const std::string& durability) {
  ASSERT_TRUE(store_.Open());
  const auto make_session = [this](SessionRecord record) {
    return std::make_shared<HostedSession>(loop_, store_, connections_, clock_, life_services_,
                                           settings_, std::move(record), [] {});
  };
  directory_.emplace(loop_, store_, templates_, *artifacts_, settings_.folder, make_session);
  SessionRecord record = directory_->NewRecord("team");
  record.source = {
      .text = {"agents: {a: {}}\nboards: [notes]\nlinks: [a -> notes]\ndurability: " + durability},
      .path = {"/team.yaml"},
      .home = {"/"}};
  session_ = directory_->Add(record);
  session_->Amend(record, session_->topology(), {});
  const Result<void> opened = session_->Change(core::OpenSession{});
  ASSERT_TRUE(opened) << opened.error().message;
  Sync();
  const auto make_handler = [this](gate::Connection& connection) {
    return std::make_unique<OperatorConnection>(call_services_, connection, session_);
  };
  listener_ = *gate::Listener::Open(
      loop_, {.path = home_ / "socket", .max_frame = kMiB, .make_handler = make_handler});
}

gate::TestPeer Shell::Connect() {
  gate::TestPeer peer(*listener_);
  peer.Greet();
  EXPECT_TRUE(RunUntil([&] { return peer.IsGreeted(); }));
  return peer;
}

std::vector<std::string> Shell::Answers(gate::TestPeer& peer, size_t count) {
  gate::RunReady(loop_);
  EXPECT_TRUE(RunUntil([&] { return peer.Frames().size() >= count; }));
  std::vector<std::string> answers;
  for (const std::string& frame : peer.Frames()) {
    const std::optional<wire::Failure> failure = wire::DecodeAnswerHeader(frame)->error;
    answers.push_back(failure ? failure->code : "ok");
  }
  return answers;
}

core::SessionInfo Shell::Stored() {
  const core::Session::Options options{session_->record().number, "team", session_->topology(),
                                       session_->epoch() + 1};
  return (*core::Session::Load(store_.view(), options, Now()))->view().Describe();
}

void Shell::BreakDisk() {
  disk_.CutPower();
  EXPECT_FALSE(session_->Change(control::SetBudget{{.messages = 1000}}));
  gate::RunReady(loop_);
}

void Shell::Sync() { EXPECT_TRUE(Finishes(Start(store_.Sync()))); }

}  // namespace bulkhead::sessions
