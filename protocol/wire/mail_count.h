#pragma once

#include <cstdint>

#include "protocol/wire/fields.h"

namespace bulkhead::wire {

// The part of the answer to `whoami` that changes from moment to moment.
struct MailCount {
  uint64_t mail = 0;  // Messages that are ready for the caller, some of which others may take.

  BH_FIELDS(mail)
};

}  // namespace bulkhead::wire
