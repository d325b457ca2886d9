#include "broker/sessions/record.h"

#include <algorithm>

#include "base/format.h"
#include "base/fs/files.h"
#include "protocol/wire/codec.h"
#include "storage/keys.h"
#include "storage/ledger.h"
#include "topologies/reader.h"

namespace bulkhead::sessions {
namespace {

const std::string kRecordPrefix = "n";

}  // namespace

std::string SessionRecord::Id() const {
  return Format("{}{}{:x}{}", name, control::kIdMark, number, folder.substr(folder.rfind('-') + 1));
}

Result<std::vector<SessionRecord>> LoadRecords(const storage::View& view) {
  std::vector<SessionRecord> records;
  std::optional<Error> damage;
  BH_TRY(view.Scan(kRecordPrefix, storage::EndOf(kRecordPrefix), [&](auto /*key*/, auto value) {
    Result<SessionRecord> record = wire::Decode<SessionRecord>(value);
    if (record) {
      records.push_back(std::move(*record));
    } else {
      damage = Fail(Code::kStorage, "a session's record is damaged: {}", record.error().message);
    }
    return !damage;
  }));
  if (damage) return *damage;
  return records;
}

void PutRecord(const SessionRecord& record, storage::Batch& batch) {
  batch.changes.push_back({storage::Batch::Kind::kPut,
                           storage::NumberedKey(kRecordPrefix, record.number),
                           wire::Encode(record)});
}

void EraseRecord(const SessionRecord& record, storage::Batch& batch) {
  batch.changes.push_back(
      {storage::Batch::Kind::kErase, storage::NumberedKey(kRecordPrefix, record.number)});
  storage::Ledger::EraseSession(record.number, batch);
}

Result<std::shared_ptr<const topologies::Topology>> ReadTopology(
    const control::TopologySource& source, Limits limits, bool is_new) {
  if (!is_new) limits.topology = limits.agents = UINT32_MAX;
  const topologies::Source file{source.text.data, source.path.data, source.home.data, source.params,
                                source.sandbox};
  BH_ASSIGN(topologies::Topology topology,
            is_new ? topologies::ReadAndCheckHost(file, limits) : topologies::Read(file, limits));
  return std::make_shared<const topologies::Topology>(std::move(topology));
}

const providers::Provider* ProviderOf(const control::TopologySource& source,
                                      const topologies::ProviderChoice& choice) {
  if (!source.providers || !source.providers->contains(choice.key())) return nullptr;
  return &source.providers->at(choice.key());
}

size_t IndexOfBase(const topologies::Agent& agent, const std::optional<std::string>& base) {
  const auto found = std::find_if(agent.bases.begin(), agent.bases.end(),
                                  [&](const auto& other) { return other.written == base; });
  return found == agent.bases.end() ? 0 : found - agent.bases.begin();
}

std::vector<std::string> SessionFolder::SnapshotNames() const {
  std::vector<std::string> names = NamesIn(snapshots());
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

}  // namespace bulkhead::sessions
