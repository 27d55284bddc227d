#pragma once

#include "objects.h"

namespace ge::core {
class FileDescriptor {
public:
    explicit FileDescriptor(int number) : number_(number) {}
    FileDescriptor(const FileDescriptor &) = delete;
    FileDescriptor &operator=(const FileDescriptor &) = delete;
    ~FileDescriptor();

    int get() const { return number_; }

private:
    int number_;
};

// All of a regular file, or so many bytes from its start.
Buffer read_file(const std::string &path, size_t size = SIZE_MAX);
// Writes under another name, and renames, so that nobody ever sees half a file.
void replace_file(const std::string &path, const std::vector<std::string_view> &pieces);
// As an absolute path.
std::string folder_of(const std::string &path);
} // namespace ge::core
