#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/egress/mask.h"
#include "broker/sandboxes/backend/output_log.h"
#include "broker/sessions/snapshots/bundle.h"
#include "broker/sessions/snapshots/packer.h"

namespace bulkhead::snapshots {
namespace {

void MaskLog(const std::filesystem::path& from, const std::filesystem::path& to,
             const std::vector<std::string>& secrets) {
  sandbox::OutputLog log(from, UINT64_MAX / 2);
  sandbox::OutputLog copy(to, UINT64_MAX / 2);
  std::map<sandbox::StdStream, egress::Mask> masks;  // These three are of one life.
  sandbox::OutputRecord last;
  uint64_t offset = 0;
  const auto append = [&](sandbox::StdStream stream, const std::string& data) {
    if (!data.empty()) copy.Append(last.life, stream, last.at, offset, data);
    offset += data.size();
  };
  const auto end_life = [&] {
    for (auto& [stream, mask] : std::exchange(masks, {})) append(stream, mask.Apply("", true));
    offset = 0;
  };
  for (sandbox::OutputPage page; !(page = log.Read(page.cursor, kMiB)).records.empty();) {
    for (sandbox::OutputRecord& record : page.records) {
      if (record.life != last.life) end_life();
      last = std::move(record);
      egress::Mask& mask = masks.try_emplace(last.stream, secrets).first->second;
      append(last.stream, mask.Apply(last.data, false));
    }
  }
  end_life();
}

// The logs are written anew in `scratch`, since a secret may be split between their records.
Result<void> AddMaskedSnapshot(Packer& packer, const Snapshot& snapshot,
                               const std::vector<std::string>& secrets,
                               const std::filesystem::path& scratch) {
  BH_ASSIGN(const std::string info, ReadFile(snapshot.info(), kGiB));
  if (egress::Mask(secrets).Apply(info, true) != info) {
    return Error{Code::kDenied,
                 "the value of one of the session's secrets is also in its topology or params, "
                 "which cannot be overwritten; keep it out of those, or change it"};
  }
  for (const std::string& instance : NamesIn(snapshot.folder.logs())) {
    MaskLog(snapshot.folder.logs() / instance, scratch / instance, secrets);
  }
  BH_TRY(packer.AddTree(snapshot.folder.root, "snapshot", /*passed_over=*/"snapshot/logs"));
  std::error_code ignored;
  if (!exists(scratch, ignored)) return {};
  return packer.AddTree(scratch, "snapshot/logs");
}

}  // namespace

Result<SessionExport::Answer> WriteBundle(const Snapshot& snapshot, const SharedStores& stores,
                                          const secrets::Secrets& secrets,
                                          const std::filesystem::path& file,
                                          const std::stop_token& stop) {
  std::vector<std::string> values;
  values.reserve(secrets.size());
  for (const auto& [name, value] : secrets) values.push_back(value);
  values = egress::WithEscapedForms(std::move(values));
  BH_ASSIGN(const SnapshotInfo info, snapshot.ReadInfo());
  BH_ASSIGN(const auto packer, Packer::Create(file, Packer::Tar::kGnu, values, stop));
  const std::filesystem::path scratch = snapshot.folder.root.parent_path() / ('.' + RandomHex(8));
  const Result<void> added = AddMaskedSnapshot(*packer, snapshot, values, scratch);
  (void)RemoveTree(scratch);
  BH_TRY(added);
  BH_TRY(packer->AddNeeds(snapshot, stores));
  BH_ASSIGN(const uint64_t size, packer->Finish({.name = info.record.name}));
  return SessionExport::Answer{size, packer->masked_files()};
}

}  // namespace bulkhead::snapshots
