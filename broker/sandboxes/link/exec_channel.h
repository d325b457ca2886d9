#pragma once

// Carries one command's input and output over the stream link, with flow control.

#include <cstdint>
#include <functional>
#include <string>

#include "base/result.h"
#include "broker/loop/loop.h"
#include "broker/sandboxes/backend/command.h"
#include "protocol/link/frames.h"

namespace bulkhead::sandbox {

class ExecChannel final : public SandboxCommand {
 public:
  // `send` is not called after Finish. Destruction before that sends Close.
  ExecChannel(Loop& loop, uint64_t id, std::function<void(supervisor::ToSupervisor)> send)
      : id_(id), send_(std::move(send)), write_turn_(loop), read_turn_(loop) {}
  ~ExecChannel() override;

  void Write(std::string data, bool end, std::function<void()> taken) override;
  void Read(std::function<void(ExecOutput)> done) override;
  void Resize(supervisor::WindowSize size) override;

  // These fail if the supervisor has broken the rules of flow control.
  Result<void> Take(const supervisor::Data& data);
  Result<void> Take(const supervisor::Credit& credit);
  void Finish(int32_t exit_code, bool timed_out, std::string_view last_words = {});

 private:
  void SendInput();
  void OfferOutput();

  uint64_t id_;
  std::function<void(supervisor::ToSupervisor)> send_;

  std::string input_;
  bool input_ends_ = false;
  size_t credit_ = supervisor::kWindow;
  std::function<void()> taken_;
  Timer write_turn_;

  ExecOutput output_;
  std::function<void(ExecOutput)> reader_;
  Timer read_turn_;
};

}  // namespace bulkhead::sandbox
