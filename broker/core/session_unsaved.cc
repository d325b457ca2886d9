// The members of Session that say what a clean-up must keep.

#include "broker/core/session_state.h"

namespace bulkhead::core {

const std::map<std::string, KeptVolume>& Session::kept_volumes() const {
  return state_->roster.kept_volumes().all();
}

void Session::VolumeChecked(const std::string& volume, bool has_unsaved_work, Instant now) {
  state_->Act(now, [&] { state_->roster.VolumeChecked(volume, has_unsaved_work); });
}

void Session::ForgetVolume(const std::string& volume, Instant now) {
  state_->Act(now, [&] { state_->roster.kept_volumes().Forget(volume); });
}

Result<UnsavedMail> Session::CountUnsavedMail() const {
  // So that the loop is not held up. Any further dead letter counts, whatever its kind.
  constexpr size_t kMostLettersRead = 10'000;
  State& state = *state_;
  return state.Guard([&]() -> Result<UnsavedMail> {
    UnsavedMail mail{state.post.tickets().pending(), state.post.dead_letters()};
    for (const std::string& mailbox : state.post.mailboxes().Occupied()) {
      if (mailbox != kOperator) mail.unsettled += state.post.mailboxes().DepthOf(mailbox).messages;
    }
    size_t read = 0;
    const auto discount = [&](std::string_view /*key*/, std::string_view row) {
      if (DecodeRow<Ticket>(row).kind == MessageKind::kRequest) --mail.dead;
      return ++read < kMostLettersRead;
    };
    state.context.ledger.Scan(Key(Table::kDeadLetter), Key(Table::kDeadLetter), discount);
    return mail;
  });
}

Result<std::optional<Instant>> Session::LastEventAt() const {
  const storage::Ledger& ledger = state_->context.ledger;
  return state_->Guard([&]() -> Result<std::optional<Instant>> {
    std::optional<Instant> last;
    // Some records have no event, so the search reaches further back until it finds one.
    for (uint64_t span = 1, after = ledger.last_record();
         !last && after >= ledger.first_record() && after > 0; span *= 8) {
      after -= std::min(after, span);
      ledger.ReadEvents(after, [&](std::string_view event) {
        last = DecodeRow<EventHeader>(event).at;
        return true;
      });
    }
    return last;
  });
}

}  // namespace bulkhead::core
