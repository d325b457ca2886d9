#include "broker/artifacts/service.h"

#include "broker/artifacts/calls.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::artifacts {
namespace {

using Decode = Result<Calls::Op> (*)(std::string_view frame);

template <class Op>
Result<Calls::Op> DecodeAs(std::string_view frame) {
  BH_ASSIGN(Op op, wire::Decode<Op>(frame, {.strict = true, .ignored = wire::CallHeader::kKeys}));
  return Calls::Op(std::move(op));
}

Decode DecoderOf(std::string_view op) {
  if (op == wire::Put::kOp) return DecodeAs<wire::Put>;
  if (op == wire::PutAbort::kOp) return DecodeAs<wire::PutAbort>;
  if (op == wire::Get::kOp) return DecodeAs<wire::Get>;
  if (op == wire::Verify::kOp) return DecodeAs<wire::Verify>;
  return nullptr;
}

}  // namespace

bool IsArtifactOp(std::string_view op) { return DecoderOf(op) != nullptr; }

Result<std::unique_ptr<ArtifactService>> ArtifactService::Open(Loop& loop,
                                                               const std::filesystem::path& folder,
                                                               const Limits& limits) {
  BH_ASSIGN(auto store, storage::BlobStore::Open(folder));
  return std::make_unique<ArtifactService>(
      std::make_shared<SharedBlobs>(loop, std::move(store), limits));
}

ArtifactService::~ArtifactService() { depot_->Stop(); }

void ArtifactService::Collect(LiveRefs live, std::function<void(Result<void>)> done) {
  depot_->Collect(std::move(live), std::move(done));
}

ArtifactConnection::ArtifactConnection(ArtifactService& service, std::function<void()> on_ready)
    : calls_(std::make_shared<Calls>(service.depot_, std::move(on_ready))) {}

ArtifactConnection::~ArtifactConnection() { calls_->Close(); }

void ArtifactConnection::Handle(std::string_view op, std::optional<uint64_t> id,
                                std::string_view frame, std::shared_ptr<CallerGrants> grants,
                                Respond respond) {
  const Decode decode = DecoderOf(op);
  BH_CHECK(decode != nullptr);
  calls_->Add({id, decode(frame), frame.size(), std::move(grants), std::move(respond)});
}

bool ArtifactConnection::busy() const { return calls_->busy(); }

const std::shared_ptr<storage::BlobStore>& ArtifactService::blobs() const {
  return depot_->store();
}

}  // namespace bulkhead::artifacts
