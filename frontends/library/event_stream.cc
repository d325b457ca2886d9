#include "frontends/library/event_stream.h"

#include "agentlink/channel/channel.h"
#include "protocol/control/calls.h"
#include "protocol/control/events.h"

namespace bulkhead {

struct EventStream::State {
  void Take(control::Events::Answer answer) {
    page = std::move(answer);
    taken = 0;
    trimmed = trimmed || page.trimmed;
  }

  std::unique_ptr<agentlink::Channel> channel;
  bool follow = false;
  control::Events::Answer page;
  size_t taken = 0;    // Of the page's events.
  bool asked = false;  // For the next page.
  bool trimmed = false;
};

Result<EventStream> EventStream::Open(std::unique_ptr<agentlink::Channel> channel,
                                      const EventOptions& options) {
  // The first page does not wait, so "from now on" is fixed by the time this returns.
  BH_ASSIGN(auto first, channel->Call(control::Events{.from_end = options.from_end}));
  auto state = std::make_unique<State>();
  state->channel = std::move(channel);
  state->follow = options.follow;
  state->Take(std::move(first));
  return EventStream(std::move(state));
}

EventStream::EventStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
EventStream::EventStream(EventStream&& other) noexcept = default;
EventStream& EventStream::operator=(EventStream&& other) noexcept = default;
EventStream::~EventStream() = default;

Result<std::optional<Event>> EventStream::Next(std::optional<Duration> timeout) {
  State& state = *state_;
  const agentlink::Deadline deadline = agentlink::DeadlineAfter(timeout);
  while (state.taken == state.page.events.size()) {
    if (state.page.stopped || (!state.follow && state.page.events.empty())) return std::nullopt;
    if (!std::exchange(state.asked, true)) {
      state.channel->Start(control::Events{.cursor = state.page.cursor, .follow = state.follow});
    }
    BH_ASSIGN(const std::optional<agentlink::Answered> answered, state.channel->Next(deadline));
    if (!answered) return Error{Code::kTimeout, "no event came in time"};
    state.asked = false;
    BH_ASSIGN(auto page, answered->As<control::Events::Answer>());
    state.Take(std::move(page));
  }
  const wire::Body& fields = state.page.events[state.taken++];
  BH_ASSIGN(const auto header, wire::Decode<core::EventHeader>(fields.packed()));
  return Event{std::string(header.event), header.at, fields};
}

bool EventStream::trimmed() const { return state_->trimmed; }

}  // namespace bulkhead
