#include "bench/costs/sample_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cmath>

#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/units.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::bench {
namespace {

constexpr uint64_t kFilesInFolder = 100;

fs::path SampleName(uint64_t number) {
  return Format("folder{}/file{}.txt", number / kFilesInFolder, number);
}

size_t SampleSize(uint64_t number) {
  return static_cast<size_t>(256 * std::exp2(static_cast<double>(number * 37 % 97) / 16));
}

Result<void> WriteSample(const fs::path& path, std::string_view content) {
  BH_ASSIGN(const Fd file, Open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  return WriteAll(file.get(), content);
}

// Makes no system call that `cp -r` could do without.
class SampleCopier {
 public:
  explicit SampleCopier(bool copies) : copies_(copies) {}

  Result<void> Take(int from, const std::string& name, int to, const std::string& copy_name) {
    BH_ASSIGN(const Fd source, OpenFileAt(from, name.c_str(), name));
    struct stat status {};
    if (fstat(source.get(), &status) != 0) return Cannot("read", name);
    if (S_ISDIR(status.st_mode)) return TakeFolder(source.get(), to, copy_name);
    const Fd copy(copies_ ? openat(to, copy_name.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0644) : -1);
    if (copies_ && !copy) return Cannot("write", copy_name);
    const ByteSink sink = [&](std::string_view bytes) {
      file_.Add(bytes);
      return copies_ ? WriteAll(copy.get(), bytes) : Result<void>();
    };
    BH_TRY(ReadInto(sink, source.get(), name, status.st_size));
    all_.Add(file_.Finish().view());
    return {};
  }

  std::string Finish() { return all_.Finish().hex(); }

 private:
  Result<void> TakeFolder(int source, int to, const std::string& copy_name) {
    Fd copy;
    if (copies_) {
      mkdirat(to, copy_name.c_str(), 0755);
      BH_ASSIGN(copy, OpenFolderAt(to, copy_name.c_str(), copy_name));
    }
    BH_ASSIGN(const std::vector<std::string> names, ListFolder(source, copy_name));
    for (const std::string& name : names) {
      all_.Add(name);
      BH_TRY(Take(source, name, copy.get(), name));
    }
    return {};
  }

  bool copies_;
  artifact::Sha256 file_;
  artifact::Sha256 all_;
};

}  // namespace

Result<void> MakeSampleTree(const fs::path& folder, uint64_t files) {
  for (uint64_t number = 0; number < files; ++number) {
    const fs::path path = folder / SampleName(number);
    std::error_code error;  // The write then says what is wrong.
    if (number % kFilesInFolder == 0) create_directories(path.parent_path(), error);
    BH_TRY(WriteSample(path, RandomBytes(number, SampleSize(number))));
  }
  return {};
}

Result<void> MakeSampleFile(const fs::path& path, uint64_t size) {
  BH_ASSIGN(const Fd file, Open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  for (uint64_t offset = 0; offset < size; offset += kMiB) {
    BH_TRY(WriteAll(file.get(), RandomBytes(offset, std::min(kMiB, size - offset))));
  }
  return {};
}

Result<void> ChangeSampleTree(const fs::path& folder, uint64_t files) {
  return WriteSample(folder / SampleName(files / 2), RandomBytes(files, SampleSize(files / 2)));
}

Result<std::string> HashAndCopy(const std::string& path, const std::string& copy) {
  SampleCopier copier(!copy.empty());
  BH_TRY(copier.Take(AT_FDCWD, path, AT_FDCWD, copy));
  return copier.Finish();
}

}  // namespace bulkhead::bench
