#include "broker/sandboxes/imports/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include <memory>
#include <unordered_set>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::imports {
namespace {

constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaque = ".wh..wh..opq";

struct FreeReader {
  void operator()(archive* reader) const { archive_read_free(reader); }
};
using Reader = std::unique_ptr<archive, FreeReader>;

Error Unreadable(archive* reader) {
  const char* reason = archive_error_string(reader);
  return Fail(Code::kInvalid, "it is not a tar archive, or is damaged ({})",
              Excerpt(reason != nullptr ? reason : "it ends early", 200));
}

Result<Reader> OpenReader(int file, int (*support_format)(archive*), bool is_layer) {
  Reader reader(archive_read_new());
  BH_CHECK(reader != nullptr);
  // The filters are named one by one, since libarchive runs other programs for some of the rest.
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_filter_bzip2(reader.get());
  archive_read_support_filter_xz(reader.get());
  archive_read_support_filter_zstd(reader.get());
  support_format(reader.get());
  if (is_layer) archive_read_support_format_empty(reader.get());
  lseek(file, 0, SEEK_SET);
  if (archive_read_open_fd(reader.get(), file, 256 * kKiB) != ARCHIVE_OK) {
    return Unreadable(reader.get());
  }
  return reader;
}

// Gives null at the end of the archive.
Result<archive_entry*> NextEntry(archive* reader) {
  archive_entry* entry = nullptr;
  const int status = archive_read_next_header(reader, &entry);
  if (status == ARCHIVE_EOF) return nullptr;
  // A name that the locale cannot spell is a warning, and keeps its bytes.
  if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return Unreadable(reader);
  return entry;
}

// libarchive has no error code for a truncated input, only words.
bool RanOutOfInput(archive* reader) {
  const char* reason = archive_error_string(reader);
  return reason != nullptr && std::string_view(reason).starts_with("Truncated input file");
}

using TakeBlock = std::function<Result<void>(std::string_view bytes, off_t offset)>;

Result<void> ReadBlocks(archive* reader, ImportMeter& meter, const TakeBlock& take) {
  while (true) {
    const void* bytes = nullptr;
    size_t size = 0;
    la_int64_t offset = 0;
    const int status = archive_read_data_block(reader, &bytes, &size, &offset);
    if (status == ARCHIVE_EOF) return {};
    if (status != ARCHIVE_OK) return Unreadable(reader);
    BH_TRY(meter.Advance(size));
    BH_TRY(take({static_cast<const char*>(bytes), size}, offset));
  }
}

class TarUnpacker {
 public:
  TarUnpacker(RootWriter& tree, ImportMeter& meter, bool is_layer)
      : tree_(tree), meter_(meter), is_layer_(is_layer) {}

  Result<void> Run(int file) {
    BH_ASSIGN(reader_, OpenReader(file, archive_read_support_format_tar, is_layer_));
    while (!ended_) {
      BH_ASSIGN(archive_entry* const entry, NextEntry(reader_.get()));
      if (entry == nullptr) return {};
      BH_TRY(Add(entry));
    }
    return {};
  }

 private:
  Result<void> Add(archive_entry* entry) {
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) return Fail(Code::kInvalid, "one of its entries has no name");
    // Also for what is skipped, which has to be read all the same.
    BH_TRY(meter_.Charge(0, archive_entry_size(entry)));
    const std::string_view path = name;
    const std::string_view last = path.substr(path.rfind('/') + 1);
    if (is_layer_ && last.starts_with(kWhiteout)) {
      return WhiteOut(path.substr(0, path.size() - last.size()), last);
    }
    if (const char* existing = archive_entry_hardlink(entry)) {
      return skipped_.contains(Hash(existing)) ? Skip(name) : tree_.AddHardLink(name, existing);
    }
    const mode_t mode = archive_entry_perm(entry);
    const timespec modified{archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    switch (archive_entry_filetype(entry)) {
      case AE_IFDIR:
        return tree_.AddFolder(name, mode);
      case AE_IFREG:
        return tree_.AddFile(name, mode, modified, [&](int file) { return Fill(file, entry); });
      case AE_IFLNK: {
        const char* target = archive_entry_symlink(entry);
        return tree_.AddSymlink(name, target != nullptr ? target : "", modified);
      }
      default:
        return Skip(name);
    }
  }

  Result<void> WhiteOut(std::string_view folder, std::string_view marker) {
    BH_TRY(meter_.Charge(1, 0));
    if (marker == kOpaque) return tree_.WhiteOutContents(folder);
    const std::string_view hidden = marker.substr(kWhiteout.size());
    if (hidden.empty() || hidden == ".") {
      return Fail(Code::kInvalid, "the whiteout {}{} names nothing", Excerpt(folder), marker);
    }
    return tree_.WhiteOut(Format("{}{}", folder, hidden));
  }

  // A skipped entry still replaces what had its name, which is all that overlayfs's own whiteouts
  // mean.
  Result<void> Skip(std::string_view name) {
    BH_TRY(meter_.Charge(1, 0));
    skipped_.insert(Hash(name));
    return tree_.Remove(name);
  }

  Result<void> Fill(int file, archive_entry* entry) {
    const off_t size = archive_entry_size(entry);
    const std::string name = Excerpt(archive_entry_pathname(entry), 200);
    off_t end = 0;
    const TakeBlock write = [&](std::string_view bytes, off_t at) -> Result<void> {
      if (at < 0 || at > size || std::ssize(bytes) > size - at) {
        return Fail(Code::kInvalid, "{} is longer than its header says", name);
      }
      if (at != end && lseek(file, at, SEEK_SET) < 0) return FailErrno("cannot write {}", name);
      end = at + std::ssize(bytes);
      return WriteAll(file, bytes);
    };
    Result<void> read = ReadBlocks(reader_.get(), meter_, write);
    // Docker takes such a layer, and some tools write them. Its digest shows that it is whole.
    ended_ = !read && is_layer_ && end == size && RanOutOfInput(reader_.get());
    if (!read && !ended_) return read;
    // A sparse file may end with a hole.
    return ftruncate(file, size) == 0 ? Result<void>() : FailErrno("cannot write {}", name);
  }

  static size_t Hash(std::string_view name) { return std::hash<std::string_view>()(name); }

  RootWriter& tree_;
  ImportMeter& meter_;
  bool is_layer_;
  bool ended_ = false;  // Right after a file's content, without its padding.
  Reader reader_;
  std::unordered_set<size_t> skipped_;  // So that hard links to them are skipped too.
};

}  // namespace

Result<void> UnpackTar(int file, RootWriter& tree, ImportMeter& meter) {
  return TarUnpacker(tree, meter, false).Run(file);
}

Result<void> UnpackLayer(int file, RootWriter& tree, ImportMeter& meter) {
  tree.BeginLayer();
  return TarUnpacker(tree, meter, true).Run(file);
}

Result<artifact::Digest> DigestUncompressed(int file, ImportMeter& meter) {
  BH_ASSIGN(const Reader reader,
            OpenReader(file, archive_read_support_format_raw, /*is_layer=*/true));
  BH_ASSIGN(const archive_entry* const content, NextEntry(reader.get()));
  artifact::Sha256 hash;
  if (content == nullptr) return hash.Finish();
  BH_TRY(ReadBlocks(reader.get(), meter, [&](std::string_view bytes, off_t offset) {
    hash.Add(bytes);
    return meter.Afford(0, offset);
  }));
  return hash.Finish();
}

}  // namespace bulkhead::imports
