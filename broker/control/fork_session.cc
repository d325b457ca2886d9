#include <fcntl.h>

#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "broker/control/handlers.h"
#include "broker/control/session_draft.h"
#include "broker/control/take_snapshot.h"
#include "broker/sessions/snapshots/bundle.h"

namespace bulkhead::control {
namespace {

// A resent call is answered with the session that it made the first time.
Task<Result<snapshots::Created>> AnswerRepeat(const OperatorCall& call,
                                              sessions::Directory::Session made) {
  BH_CO_TRY(co_await call.broker.store().Sync());
  co_return snapshots::Created{made->name(), made->record().Id()};
}

}  // namespace

Answering<snapshots::Fork> Handle(OperatorCall& call, const snapshots::Fork& fork) {
  BH_CO_ASSIGN(const auto claim, co_await call.ClaimSession());
  const std::vector<sessions::Directory::Session> made = SessionsMadeBy(call);
  if (!made.empty()) co_return co_await AnswerRepeat(call, made.front());
  BH_CO_ASSIGN(const auto copy,
               co_await SessionDraft::Begin(call, fork.name, call.session->name()));
  SnapshotDraft draft(call, *call.session);
  BH_CO_ASSIGN(const snapshots::Snapshot snapshot, co_await draft.FindOrTake(fork.snapshot));
  const std::string origin = copy->record().origin.emplace(fork.snapshot.value_or("fork"));
  co_return co_await copy->OpenAsCopy(snapshot, origin, call.session->secrets());
}

Answering<snapshots::SessionExport> Handle(OperatorCall& call,
                                           const snapshots::SessionExport& request) {
  BH_CO_ASSIGN(const auto claim, co_await call.ClaimSession());
  BH_CO_ASSIGN(const fs::path file, AbsolutePath(request.file));
  SnapshotDraft draft(call, *call.session);
  BH_CO_ASSIGN(const snapshots::Snapshot snapshot, co_await draft.FindOrTake(request.snapshot));
  auto write = [&, stores = call.broker.snapshot_stores(), secrets = call.session->secrets()] {
    return snapshots::WriteBundle(snapshot, stores, secrets, file, call.stop_token());
  };
  co_return co_await call.broker.loop().Offload(std::move(write));
}

Answering<snapshots::SessionImport> Handle(OperatorCall& call,
                                           const snapshots::SessionImport& request) {
  const std::vector<sessions::Directory::Session> made = SessionsMadeBy(call);
  if (!made.empty()) co_return co_await AnswerRepeat(call, made.front());
  BH_CO_ASSIGN(const fs::path path, AbsolutePath(request.file));
  const auto refusal = [&](const Error& why) {
    return Fail(why.code, "cannot import {}: {}", path.native(), why.message);
  };
  BH_CO_ASSIGN(const Fd file, Open(path, O_RDONLY | O_NONBLOCK));
  const Result<snapshots::BundleLabel> label = snapshots::ReadLabel(file);
  if (!label) co_return refusal(label.error());
  if (label->index_size)
    co_return refusal({Code::kInvalid, "it is a backup; use `bulkhead restore`"});

  BH_CO_ASSIGN(const auto copy, co_await SessionDraft::Begin(call, request.name, label->name));
  const imports::ImportJob job = copy->UnpackingJob();
  auto unpack = [&, stores = call.broker.snapshot_stores()] {
    return snapshots::UnpackBundle(file, stores, job);
  };
  // `unpacked` and `layers` keep the artifacts and layers from being collected until the session
  // does.
  const Result<snapshots::UnpackedBundle> unpacked =
      co_await call.broker.loop().Offload(std::move(unpack));
  if (!unpacked) co_return refusal(unpacked.error());
  const Result<templates::Cache::Hold> layers =
      call.broker.templates().Adopt(unpacked->needs.layers);
  if (!layers) co_return refusal(layers.error());
  const Result<snapshots::Created> created =
      co_await copy->OpenAsCopy(unpacked->snapshot, "import", secrets::Secrets());
  call.broker.loop().Offload([folder = job.into] { (void)RemoveTree(folder); });
  co_return created;
}

}  // namespace bulkhead::control
