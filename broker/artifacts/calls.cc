#include "broker/artifacts/calls.h"

#include <algorithm>

#include "base/format.h"
#include "protocol/wire/codec.h"
#include "protocol/wire/envelope.h"

namespace bulkhead::artifacts {
namespace {

using storage::StoredArtifact;
using wire::ArtifactKind;

constexpr size_t kMaxWaitingCalls = 4;
constexpr size_t kMaxWaitingBytes = 2 * kMiB;
constexpr size_t kMaxUploads = 4;

// Even the smallest artifact takes a block of the disk.
uint64_t Cost(uint64_t stream_length) { return std::max(stream_length, 4 * kKiB); }

}  // namespace

template <class Work, class Then>
void Calls::Offload(Work work, Then then) {
  using Outcome = std::invoke_result_t<Work>;
  const auto outcome = std::make_shared<std::optional<Outcome>>();
  depot_->Run([work, outcome] { outcome->emplace(work()); },
              [self = shared_from_this(), then, outcome] {
                Outcome& result = outcome->value();
                if (!result) {
                  self->Refuse(result.error());
                } else if constexpr (std::is_same_v<Outcome, Result<void>>) {
                  then();
                } else {
                  then(std::move(*result));
                }
              });
}

template <class Fields>
void Calls::Answer(const Fields& fields) {
  End(wire::Encode(wire::AnswerHeader{current_->id}, fields), /*ok=*/true);
}

void Calls::Add(Call call) {
  waiting_bytes_ += call.frame_size;
  waiting_.push_back(std::move(call));
  if (!std::exchange(active_, true))
    depot_->loop().Post([self = shared_from_this()] { self->Next(); });
}

bool Calls::busy() const {
  return waiting_.size() >= kMaxWaitingCalls || waiting_bytes_ >= kMaxWaitingBytes;
}

void Calls::Close() {
  closed_ = true;
  waiting_.clear();
  on_ready_ = nullptr;
  if (current_) current_->respond = nullptr;
  if (!active_) Next();
}

void Calls::Next() {
  while (closed_ && !uploads_.empty()) Drop(uploads_.begin()->first, [] {});
  active_ = !waiting_.empty();
  if (!active_) return;
  const bool was_busy = busy();
  const Call& call = current_.emplace(std::move(waiting_.front()));
  waiting_.pop_front();
  waiting_bytes_ -= call.frame_size;
  if (call.op) {
    std::visit([this](const auto& op) { Serve(op); }, *call.op);
  } else {
    Refuse(call.op.error());
  }
  // On a copy, which outlasts a Close from inside it.
  if (was_busy && !busy() && !closed_) std::function<void()>{on_ready_}();
}

void Calls::Serve(const wire::Put& put) {
  if (put.offset == 0 && uploads_.contains(put.upload)) {
    return Drop(put.upload, [this, &put] { Serve(put); });
  }
  const Result<UploadPtr> found = UploadFor(put);
  if (!found) return Refuse(found.error());
  const UploadPtr& open = *found;
  // A piece that is anywhere else is refused, or skips within what the manifest reserved.
  const uint64_t length =
      open->upload.planned() ? 0 : open->upload.position() + put.data.data.size();
  const uint64_t cost = Cost(std::max(length, put.total.value_or(0)));
  if (auto room = depot_->Reserve(*current_->grants, open->reserved, cost); !room) {
    return Refuse(room.error());
  }
  Offload([&put, open] { return open->upload.Write(put.offset, put.data.data); },
          [this, &put, open, planned = open->upload.planned()] { Written(put, open, planned); });
}

Result<Calls::UploadPtr> Calls::UploadFor(const wire::Put& put) {
  std::string session = current_->grants->session();
  if (put.offset > 0) {
    const auto found = uploads_.find(put.upload);
    if (found != uploads_.end() && found->second->session == session) return found->second;
    return Fail(Code::kNotFound,
                "this connection has no upload {}: it failed, or the connection broke; start "
                "again from offset 0",
                put.upload);
  }
  if (put.more && uploads_.size() >= kMaxUploads) {
    return Fail(Code::kTooLarge,
                "a connection has at most {} unfinished uploads; finish or abort one", kMaxUploads);
  }
  return uploads_[put.upload] = std::make_shared<Unfinished>(*depot_, put.kind, std::move(session));
}

void Calls::Written(const wire::Put& put, const UploadPtr& open, bool was_planned) {
  CallerGrants& grants = *current_->grants;
  if (auto room = depot_->Reserve(grants, open->reserved, Cost(open->upload.length())); !room) {
    return Refuse(room.error());
  }
  if (!put.more) {
    return Offload([open] { return open->upload.Finish(); },
                   [this, open](const StoredArtifact& stored) { Publish(open, stored); });
  }
  if (was_planned || !open->upload.planned()) return Answer(wire::Put::Answer{});
  open->survey.emplace(depot_->store(), depot_->RecentTrees(grants));
  Offer(open);
}

void Calls::Offer(const UploadPtr& open) {
  Offload([open] { return open->survey->Step(open->upload); },
          [this, open](bool finished) {
            if (!finished && !closed_) return Offer(open);
            open->upload.AllowSkipping(open->survey->ranges());
            Answer(wire::Put::Answer{.have = open->survey->ranges()});
          });
}

// From here on a put is completed even if its connection closes, or a client could fill the disk
// with artifacts that count toward no session.
void Calls::Publish(const UploadPtr& open, const StoredArtifact& stored) {
  const bool durable = current_->grants->durable();
  open->pin = depot_->store()->Pin(stored.digest);
  Offload([open, durable] { return open->upload.Publish(durable); },
          [this, open, stored, durable] {
            if (!durable) depot_->SyncSoon(stored);
            Record(open, stored);
          });
}

void Calls::Record(const UploadPtr& open, const StoredArtifact& stored) {
  if (stored.kind == ArtifactKind::kTree) depot_->NoteTree(open->session, stored.digest);
  depot_->Release(open->session, open->reserved);
  const Artifact artifact{stored.digest.ref(), stored.kind, stored.size,
                          Cost(open->upload.length())};
  const std::shared_ptr<CallerGrants> grants = current_->grants;  // The call may end inside Record.
  grants->Record(artifact, [self = shared_from_this(), artifact](const Result<void>& recorded) {
    if (!recorded) return self->Refuse(recorded.error());
    self->Drop(std::get<wire::Put>(*self->current_->op).upload, [] {});
    self->Answer(wire::Put::Answer{artifact.ref, artifact.size, artifact.kind});
  });
}

void Calls::Serve(const wire::PutAbort& abort) {
  Drop(abort.upload, [this] { Answer(wire::Empty{}); });
}

// The store is not consulted, so neither the words nor the time depend on what it holds.
Result<StoredArtifact> Calls::Granted(const std::string& ref) {
  BH_ASSIGN(const artifact::Digest digest, artifact::ParseRef(ref));
  const std::optional<Artifact> found = current_->grants->Find(ref);
  if (!found) {
    return Fail(Code::kDenied,
                "no grant for {}; knowing a ref is not enough, so ask whoever has it to attach it "
                "to a message",
                ref);
  }
  return StoredArtifact{digest, found->kind, found->size};
}

void Calls::Serve(const wire::Get& get) {
  const Result<StoredArtifact> stored = Granted(get.ref);
  if (!stored) return Refuse(stored.error());
  if (get.length > wire::kArtifactPiece) {
    return Refuse(Fail(Code::kTooLarge, "a get returns at most {} bytes; ask for pieces",
                       wire::kArtifactPiece));
  }
  std::optional<bool> sandboxed;
  if (stored->kind == ArtifactKind::kTree && get.offset == 0) {
    sandboxed = current_->grants->sandboxed();
    depot_->NoteTree(current_->grants->session(), stored->digest);
  }
  Offload(
      [store = depot_->store(), stored = *stored, &get, sandboxed,
       id = current_->id]() -> Result<std::string> {
        BH_ASSIGN(auto piece, store->Read(stored, get.offset, get.length));
        return wire::Encode(
            wire::AnswerHeader{id},
            wire::Get::Answer{stored.kind, piece.total, {std::move(piece.data)}, sandboxed});
      },
      [this](std::string frame) { End(std::move(frame), /*ok=*/true); });
}

void Calls::Serve(const wire::Verify& verify) {
  const Result<StoredArtifact> stored = Granted(verify.ref);
  if (!stored) return Refuse(stored.error());
  if (stored->kind == ArtifactKind::kTree) {
    depot_->NoteTree(current_->grants->session(), stored->digest);
  }
  VerifyFrom(*stored, 0);
}

void Calls::VerifyFrom(const StoredArtifact& stored, uint64_t offset) {
  const uint64_t next = offset + wire::kArtifactPiece;
  Offload([store = depot_->store(), stored,
           offset] { return store->Read(stored, offset, wire::kArtifactPiece); },
          [this, stored, next](const storage::BlobStore::Piece& piece) {
            if (next < piece.total && !closed_) return VerifyFrom(stored, next);
            Answer(wire::Verify::Answer{stored.kind, stored.size});
          });
}

// Its room is given back only once its drafts are gone.
void Calls::Drop(uint64_t upload, std::function<void()> then) {
  const auto node = uploads_.extract(upload);
  if (!node) return then();
  depot_->Run([open = node.mapped()] { open->upload.Discard(); },
              [self = shared_from_this(), open = node.mapped(), then = std::move(then)] {
                self->depot_->Release(open->session, open->reserved);
                then();
              });
}

void Calls::Refuse(const Error& error) {
  if (error.code == Code::kStorage) LogStorageError(error);
  auto end = [this, frame = wire::EncodeFailure(current_->id, error)] { End(frame, /*ok=*/false); };
  const wire::Put* put = current_->op ? std::get_if<wire::Put>(&*current_->op) : nullptr;
  put != nullptr ? Drop(put->upload, std::move(end)) : end();
}

void Calls::End(std::string frame, bool ok) {
  const ArtifactConnection::Respond respond = std::move(current_->respond);
  current_.reset();
  depot_->loop().Post([self = shared_from_this()] { self->Next(); });
  if (!closed_) respond(std::move(frame), ok);
}

}  // namespace bulkhead::artifacts
