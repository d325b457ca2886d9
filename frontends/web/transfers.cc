// Artifacts, a piece at a time in both directions.

#include "base/format.h"
#include "frontends/web/handlers.h"
#include "protocol/artifacts/calls.h"
#include "protocol/artifacts/manifest.h"

namespace bulkhead::web {
namespace {

constexpr uint64_t kTransferPiece = 256 * kKiB;

Result<void> CheckRef(const WebCaller& caller, const TicketedRef& wanted) {
  BH_TRY(artifact::ParseRef(wanted.ref));
  return caller.NeedTicket(wanted.ref, wanted.ticket);
}

// Gives each entry of a tree to `visit`, and then where the files' contents start in its stream.
Result<uint64_t> WalkTree(
    WebCaller& caller, const std::string& ref,
    const std::function<Result<void>(const artifact::ManifestEntry&)>& visit) {
  artifact::ManifestReader reader;
  uint64_t offset = 0;
  while (!reader.ended()) {
    BH_ASSIGN(const auto piece, caller.Call(wire::Get{ref, offset, kTransferPiece}));
    if (piece.kind != wire::ArtifactKind::kTree || piece.data.data.empty()) {
      return Fail(Code::kInvalid, "{} is a file, so it has no entries", ref);
    }
    std::string_view rest = piece.data.data;
    while (!rest.empty() && !reader.ended()) {
      BH_ASSIGN(const std::optional<artifact::ManifestEntry> entry, reader.Next(rest));
      if (entry) BH_TRY(visit(*entry));
    }
    offset += piece.data.data.size() - rest.size();
  }
  return offset;
}

Result<wire::StreamRange> FindContent(WebCaller& caller, const DownloadArtifact& wanted) {
  if (!wanted.path) {
    BH_ASSIGN(const auto first, caller.Call(wire::Get{wanted.ref, 0, 1}));
    if (first.kind == wire::ArtifactKind::kFile) return wire::StreamRange{0, first.total};
    return Fail(Code::kInvalid, "{} is a folder; give the `path` of one of its /entries",
                wanted.ref);
  }
  std::optional<wire::StreamRange> found;
  uint64_t before = 0;
  BH_ASSIGN(const uint64_t start,
            WalkTree(caller, wanted.ref, [&](const artifact::ManifestEntry& entry) {
              if (entry.is_file() && entry.path == *wanted.path) found = {before, entry.size};
              before += entry.size;
              return Result<void>();
            }));
  if (!found) return Error{Code::kNotFound, "the folder has no file of that `path`"};
  return wire::StreamRange{start + found->offset, found->length};
}

std::string EntryJson(const artifact::ManifestEntry& entry) {
  using Kind = cli::FolderListing::Kind;
  ListArtifact::Item item{wire::Body::Of(entry.path), Kind::kFolder};
  if (entry.is_file()) {
    item.kind = Kind::kFile;
    item.size = entry.size;
  } else if (entry.type == artifact::ManifestEntry::Type::kSymlink) {
    item.kind = Kind::kSymlink;
    item.target = wire::Body::Of(entry.target);
  }
  return PackedFields::Of(item).Json();
}

}  // namespace

Result<UploadArtifact::Answer> Handle(RouteRequest& request, const UploadArtifact& /*upload*/) {
  WebCaller& caller = request.caller;
  const uint64_t limit = caller.site().settings.max_upload;
  wire::Put put{.more = true, .total = request.exchange.head().length};
  wire::Put::Answer stored;
  while (put.more) {
    if (std::max(put.offset + put.data.data.size(), put.total.value_or(0)) > limit) {
      return Fail(Code::kTooLarge, "an upload holds {} (--max-upload)", FormatSize(limit));
    }
    BH_ASSIGN(const std::string piece, request.exchange.ReadPiece());
    put.data.data += piece;
    put.more = !piece.empty();
    if (put.more && put.data.data.size() < kTransferPiece) continue;
    BH_ASSIGN(stored, caller.Call(put));
    put.offset += std::exchange(put.data.data, {}).size();
  }
  const std::string ref = stored.ref.value_or("");
  return UploadArtifact::Answer{ref, stored.size.value_or(0), put.kind, caller.Ticket(ref)};
}

Result<void> Handle(RouteRequest& request, const DownloadArtifact& wanted) {
  BH_TRY(CheckRef(request.caller, wanted));
  BH_ASSIGN(wire::StreamRange left, FindContent(request.caller, wanted));
  const std::string path = wanted.path.value_or("artifact");
  BH_TRY(request.exchange.BeginDownload(wanted.name.value_or(path.substr(path.rfind('/') + 1)),
                                        left.length));
  while (left.length > 0) {
    const wire::Get get{wanted.ref, left.offset, std::min(left.length, kTransferPiece)};
    BH_ASSIGN(const auto piece, request.caller.Call(get));
    if (piece.data.data.size() != get.length) return Error{Code::kStorage, "the artifact is short"};
    BH_TRY(request.exchange.Write(piece.data.data));
    left = {left.offset + get.length, left.length - get.length};
  }
  return request.exchange.End();
}

// A folder may have millions of entries, so the answer is written as they are read.
Result<void> Handle(RouteRequest& request, const ListArtifact& wanted) {
  BH_TRY(CheckRef(request.caller, wanted));
  HttpExchange& exchange = request.exchange;
  std::string json = "{\"entries\":[";
  const auto flush = [&]() -> Result<void> {
    if (exchange.status() == 0) {
      exchange.AddHeader("Content-Type", "application/json");
      BH_TRY(exchange.Begin(200, std::nullopt));
    }
    return exchange.Write(std::exchange(json, {}));
  };
  std::string_view separator;
  BH_TRY(WalkTree(request.caller, wanted.ref, [&](const artifact::ManifestEntry& entry) {
    json.append(std::exchange(separator, ",")).append(EntryJson(entry));
    return json.size() < kTransferPiece ? Result<void>() : flush();
  }));
  json += "]}";
  BH_TRY(flush());
  return exchange.End();
}

}  // namespace bulkhead::web
