#include "broker/sandboxes/providers/call.h"

namespace bulkhead::providers {

void ProviderCall::Start(std::function<void()> ended) {
  started_ = true;
  ended_ = std::move(ended);
  self_ = shared_from_this();
  const auto program = std::make_shared<Result<ProviderProgram>>(Error{});
  loop_.Offload([this, program] { *program = ProviderProgram::Start(options_.invocation); },
                [this, program] { Begin(std::move(*program)); });
}

void ProviderCall::Begin(Result<ProviderProgram> program) {
  if (!program) return Finish(program.error());
  program_ = std::move(*program);
  if (program_->output() >= 0) {
    output_.emplace(loop_, program_->output());
    Listen(output_, program_->output());
  }
  errors_.emplace(loop_, program_->errors());
  Listen(errors_, program_->errors());
  process_.emplace(loop_, program_->process()).WhenReadable([this] {
    Result<std::string> outcome = program_->Conclude();
    const bool was_killed = stopped_ && !outcome && outcome.error().code == Code::kDead;
    Finish(was_killed ? *stopped_ : std::move(outcome));
  });
  if (stopped_) return program_->Kill();
  if (const std::optional<Duration> timeout = options_.timeout) {
    deadline_.Set(*timeout, [this, timeout] { Stop(Overran(options_.invocation.verb, *timeout)); });
  }
  if (options_.on_stream) std::exchange(options_.on_stream, nullptr)(program_->TakeStream());
}

void ProviderCall::Listen(std::optional<Watch>& watch, int fd) {
  watch->WhenReadable([this, &watch, fd] {
    if (program_->Gather(fd)) Listen(watch, fd);
  });
}

void ProviderCall::Stop(Error why) {
  if (stopped_ || !options_.done) return;
  stopped_ = std::move(why);
  if (program_) program_->Kill();
  if (!started_) loop_.Post([self = shared_from_this()] { self->Finish(*self->stopped_); });
}

void ProviderCall::Finish(Result<std::string> outcome) {
  const std::shared_ptr<ProviderCall> self = std::move(self_);
  deadline_.Cancel();
  output_.reset();
  errors_.reset();
  process_.reset();
  program_.reset();
  options_.on_stream = nullptr;
  if (ended_) std::exchange(ended_, nullptr)();
  std::exchange(options_.done, nullptr)(std::move(outcome));
}

void ProviderCallQueue::Add(std::shared_ptr<ProviderCall> call) {
  state_->waiting.push_back(std::move(call));
  Advance(state_);
}

void ProviderCallQueue::Advance(const std::shared_ptr<State>& state) {
  while (state->free > 0 && !state->waiting.empty()) {
    const std::shared_ptr<ProviderCall> call = std::move(state->waiting.front());
    state->waiting.pop_front();
    if (call->is_stopped()) continue;
    --state->free;
    call->Start([state] {
      ++state->free;
      Advance(state);
    });
  }
}

}  // namespace bulkhead::providers
