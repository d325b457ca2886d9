#include "protocol/wire/schema.h"

#include <algorithm>

namespace bulkhead::wire {

void Schema::Annotate(const RecordNotes& notes) {
  name = notes.name;
  text = notes.text;
  for (FieldNote given : notes.fields) {
    const auto field = std::find_if(parts.begin(), parts.end(),
                                    [&](const Schema& part) { return part.note.key == given.key; });
    BH_CHECK(field != parts.end());
    if (given.choices.empty()) given.choices = field->note.choices;  // An enum's names.
    field->note = std::move(given);
  }
}

}  // namespace bulkhead::wire
