#pragma once

// What one instance got and did, as its session's journal tells it.

#include <optional>
#include <variant>
#include <vector>

#include "agentlink/channel/channel.h"
#include "protocol/control/replay_input.h"

namespace bulkhead::cli {

// Something that it did.
struct RecordedAction {
  enum class Kind { kSend, kAsk, kReply, kWrite, kDelete, kExit, kGiveBack };

  // The instance's, if the event tells of one.
  static Result<std::optional<RecordedAction>> Of(const wire::Body& event,
                                                  const std::string& instance);

  bool IsLike(const RecordedAction& other) const;
  // "asked coder: fix the parser", on one printable line.
  std::string Describe() const;

  Kind kind = Kind::kSend;
  wire::MessageId id;  // Of what it sent, or else of what it answered or gave back.
  std::string target;  // An address, or a board and a key.
  wire::Body body;
  std::vector<wire::Attachment> artifacts;
  std::optional<std::string> failure;  // Of a reply or an exit.
};

// Its life was ended from outside, or the journal ends.
struct RecordedEnd {
  bool was_at_work = false;  // Or else it had settled all its mail.
  bool was_crash = false;
};

struct Script {
  struct Line {
    Instant at;
    std::variant<core::ReplayInput, RecordedAction, RecordedEnd> what;
    bool came_back = false;  // Of a cue's mail: it was not settled that time.
  };

  // Reads the journal of the channel's session. `agent` may also name an agent of which just one
  // instance has run.
  static Result<Script> Read(agentlink::Channel& channel, const std::string& agent);

  std::string instance;
  std::vector<Line> lines;
};

}  // namespace bulkhead::cli
