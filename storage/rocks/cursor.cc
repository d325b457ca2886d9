#include "storage/rocks/cursor.h"

#include <rocksdb/db.h>
#include <rocksdb/file_system.h>

#include <utility>

namespace bulkhead::storage {
namespace {

// Counts this thread's reads of table files, and keeps the last failure.
struct TableReads {
  rocksdb::IOStatus Note(rocksdb::IOStatus status) {
    ++count;
    if (!status.ok()) failure = status;
    return status;
  }

  uint64_t count = 0;
  rocksdb::IOStatus failure;
};
thread_local TableReads table_reads;

class WatchedTable final : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  using FSRandomAccessFileOwnerWrapper::FSRandomAccessFileOwnerWrapper;

  rocksdb::IOStatus Read(uint64_t offset, size_t size, const rocksdb::IOOptions& options,
                         rocksdb::Slice* result, char* scratch,
                         rocksdb::IODebugContext* debug) const override {
    return table_reads.Note(target()->Read(offset, size, options, result, scratch, debug));
  }
};

class WatchingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;

  const char* Name() const override { return "WatchingFileSystem"; }

  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus opened = target()->NewRandomAccessFile(path, options, file, debug);
    if (opened.ok()) *file = std::make_unique<WatchedTable>(std::move(*file));
    return table_reads.Note(std::move(opened));
  }
};

}  // namespace

std::unique_ptr<rocksdb::Env> Cursor::WatchReads(rocksdb::Env* disk) {
  return rocksdb::NewCompositeEnv(std::make_shared<WatchingFileSystem>(disk->GetFileSystem()));
}

Cursor::Cursor(rocksdb::DB& db, std::string_view from, std::string_view until)
    : db_(db), reached_(from), until_(until) {
  rocksdb::ReadOptions reading;
  reading.iterate_upper_bound = &bound_;
  iterator_.reset(db.NewIterator(reading));
}

Cursor::~Cursor() = default;

rocksdb::Status Cursor::Read(const View::Visitor& visit) {
  if (has_begun_ && !iterator_->Valid()) return iterator_->status();
  bool went_to_disk = false;
  // Reads are counted around each move of the iterator, since the visitor may read too.
  do {
    const uint64_t before = table_reads.count;
    if (!table_reads.failure.ok()) table_reads.failure = {};
    has_begun_ ? iterator_->Next() : iterator_->Seek(reached_);
    has_begun_ = true;
    went_to_disk |= table_reads.count != before;
    if (!table_reads.failure.ok()) return table_reads.failure;
  } while (iterator_->Valid() &&
           visit(iterator_->key().ToStringView(), iterator_->value().ToStringView()));
  if (!iterator_->Valid()) {
    return went_to_disk && iterator_->status().ok() ? Reread(reached_, until_)
                                                    : iterator_->status();
  }
  const std::string from = std::exchange(reached_, iterator_->key().ToString());
  return went_to_disk ? Reread(from, reached_ + '\0') : rocksdb::Status::OK();
}

// An iterator that ignores erased ranges loses no error.
rocksdb::Status Cursor::Reread(std::string_view from, std::string_view until) const {
  const rocksdb::Slice bound(until);
  rocksdb::ReadOptions reading;
  reading.iterate_upper_bound = &bound;
  reading.ignore_range_deletions = true;
  const std::unique_ptr<rocksdb::Iterator> again(db_.NewIterator(reading));
  for (again->Seek(from); again->Valid();) again->Next();
  return again->status();
}

}  // namespace bulkhead::storage
