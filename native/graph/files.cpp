#include "files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

namespace ge::core {
namespace {
// The kernel keeps a file in huge pages, and can map it so, only if it was written in aligned pieces of their size.
constexpr size_t kHugePage = size_t{2} << 20;

// Without links. A path that leads nowhere stays as it is.
std::string resolved(const std::string &path) {
    const std::unique_ptr<char, void (*)(void *)> real(realpath(path.c_str(), nullptr), std::free);
    return real ? real.get() : path;
}

bool write_all(int file, const std::vector<std::string_view> &pieces) {
    for (std::string_view piece : pieces)
        while (!piece.empty()) {
            const ssize_t written = write(file, piece.data(), std::min(piece.size(), kHugePage));
            if (written < 0 && errno != EINTR) return false;
            if (written > 0) piece.remove_prefix(static_cast<size_t>(written));
        }
    return true;
}
} // namespace

FileDescriptor::~FileDescriptor() {
    if (number_ >= 0) close(number_);
}

Buffer read_file(const std::string &path, size_t size) {
    const std::string problem = join("cannot read '", path, "'");
    const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)); // a pipe must not block
    struct stat status = {};
    if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_from_errno(problem);
    if (!S_ISREG(status.st_mode)) fail(problem, ": it is not a regular file");
    if (size == SIZE_MAX) size = static_cast<size_t>(status.st_size);
    if (size > static_cast<size_t>(status.st_size)) fail(problem, ": it has ", status.st_size, " bytes, not ", size);
    Buffer content = Buffer::allocate(size);
    for (size_t done = 0; done < size;) {
        const ssize_t count = read(file.get(), content.data.get() + done, size - done);
        if (count == 0) fail(problem, ": it has shrunk meanwhile");
        if (count < 0 && errno != EINTR) fail_from_errno(problem);
        if (count > 0) done += static_cast<size_t>(count);
    }
    return content;
}

void replace_file(const std::string &path, const std::vector<std::string_view> &pieces) {
    static std::atomic<unsigned> serial;
    const std::string problem = join("cannot write '", path, "'"), target = resolved(path);
    struct stat old = {};
    const bool exists = stat(target.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) fail(problem, ": it is not a regular file");
    std::string temporary;
    int number = -1;
    do {
        temporary = join(folder_of(target), "/.ge-", getpid(), "-", serial++, ".tmp");
        number = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (number < 0 && errno == EEXIST);
    const FileDescriptor file(number);
    if (number < 0) fail_from_errno(problem);
    if (exists) fchmod(number, old.st_mode & 0777); // some file systems have no modes
    // Without the fsync, a power cut could lose the old file along with the new.
    if (write_all(number, pieces) && (!exists || fsync(number) == 0) && rename(temporary.c_str(), target.c_str()) == 0)
        return;
    const int cause = errno;
    unlink(temporary.c_str());
    errno = cause;
    fail_from_errno(problem);
}

std::string folder_of(const std::string &path) {
    const size_t slash = path.rfind('/');
    return resolved(slash == std::string::npos ? "." : path.substr(0, slash + 1));
}
} // namespace ge::core
