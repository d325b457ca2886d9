#pragma once

// A back end whose boxes run nothing. The test says what each box reports, and reads what it was
// asked to do.

#include <deque>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "broker/sandboxes/backend/backend.h"
#include "broker/sandboxes/backend/life_folder.h"

namespace bulkhead::sessions {

// The test's side of one box. It outlasts the Box object.
struct BoxScript {
  sandbox::LifeSpec spec;
  sandbox::BoxEvents events;
  bool is_adopted = false;
  bool had_socket = false;  // When the box was asked for.
  bool is_killed = false;
  bool is_paused = false;
  bool is_settling = false;
  bool is_ending = false;

  void End(const sandbox::Ending& ending) {
    is_ending = true;
    std::exchange(events, {}).ended(ending);
  }
  void Settle(const Result<void>& result = {}) {
    is_settling = false;
    if (!result) is_paused = !is_paused;
    events.pause_settled(result);
  }
};

class ScriptedBox final : public sandbox::Box {
 public:
  explicit ScriptedBox(BoxScript& script) : script_(script) {}

  sandbox::BoxAbilities abilities() const override { return {}; }
  sandbox::BoxStatus status() const override { return {.kind = "scripted", .pid = 7}; }
  void Kill() override { script_.is_killed = true; }
  bool is_ending() const override { return script_.is_ending; }
  void SetPaused(bool paused) override {
    script_.is_settling |= std::exchange(script_.is_paused, paused) != paused;
  }
  bool is_paused() const override { return script_.is_paused; }
  bool is_settling() const override { return script_.is_settling; }
  void NoteActivity() override {}
  Promise<sandbox::BoxUsage> Measure() override {
    return Supplied(sandbox::BoxUsage{.memory = 42});
  }
  Promise<sandbox::BoxUsage> MeasureCpu() override { return Measure(); }
  Promise<bool> CheckLimits() override { return Supplied(false); }
  std::unique_ptr<sandbox::SandboxCommand> Run(std::vector<std::string> /*argv*/,
                                               sandbox::CommandOptions /*options*/) override {
    return nullptr;
  }
  void Dial(uint16_t /*port*/, std::function<void(Result<Fd>)> /*done*/) override {}
  size_t visitors() const override { return 0; }
  size_t detached() const override { return 0; }
  void AwaitCaller(uint32_t /*caller*/) override {}

 private:
  BoxScript& script_;
};

class ScriptedBackend final : public sandbox::Backend {
 public:
  Result<std::unique_ptr<sandbox::Box>> Create(sandbox::LifeSpec spec,
                                               sandbox::BoxEvents events) override {
    BH_TRY(next_creation);
    return Add({std::move(spec), std::move(events)});
  }
  std::unique_ptr<sandbox::Box> Adopt(sandbox::LifeSpec spec, sandbox::BoxEvents events) override {
    return Add({std::move(spec), std::move(events), /*is_adopted=*/true});
  }
  Task<Result<void>> Reap(std::filesystem::path life_folder) override {
    std::filesystem::remove_all(life_folder);
    co_return Result<void>();
  }

  std::deque<BoxScript> boxes;  // In the order in which they were asked for.
  Result<void> next_creation;

 private:
  std::unique_ptr<sandbox::Box> Add(BoxScript script) {
    script.had_socket = is_socket(sandbox::LifeFolder{script.spec.folder}.agent_socket());
    return std::make_unique<ScriptedBox>(boxes.emplace_back(std::move(script)));
  }
};

}  // namespace bulkhead::sessions
