// The Python process that holds the compiler: src/ge/_helper is the other end.
//
// A message is a list of frames: their number, the size of each, and then their bytes. A request has a verb, the
// working directory and the verb's arguments. A reply has a message, which is empty after a success, and the results.
#pragma once

#include <sys/types.h>

#include <deque>

#include "../graph/files.h"
#include "../graph/model.h"

namespace ge::core {
// Keys and values, each with a null character after it.
using OptionText = std::string;
OptionText option_text(GeOptions options);

class Request {
public:
    explicit Request(std::string verb);

    Request &text(std::string value);
    Request &integers(const Dims &values);
    // Borrows them.
    Request &bytes(std::string_view value);
    // Two frames: its type, format and shape, and its data.
    Request &tensor(const TensorData &value);
    // The last argument: an .air without the large weights, its folder, and then a frame for each of those.
    Request &graph(const GraphBody &value);

    const std::vector<std::string_view> &frames() const { return frames_; }

private:
    std::vector<std::string_view> frames_;
    std::deque<std::string> texts_;
    std::vector<Buffer> buffers_;
};

// The results, which are taken in order, in the forms of a request's arguments.
class Reply {
public:
    explicit Reply(std::vector<Buffer> frames) : frames_(std::move(frames)) {}

    bool has_more() const { return next_ < frames_.size(); }
    Buffer bytes();
    Dims integers();
    TensorData tensor();
    GraphRef graph();

private:
    std::vector<Buffer> frames_;
    size_t next_ = 0;
};

// Serves one thread at a time.
class Helper {
public:
    Helper();
    ~Helper();
    Helper(const Helper &) = delete;
    Helper &operator=(const Helper &) = delete;

    // Fails with the compiler's message.
    Reply ask(const Request &request);
    // False after it has died, and in a child of fork.
    bool is_usable() const;

private:
    void send(std::string_view bytes);
    Buffer receive(size_t size);
    [[noreturn]] void fail_as_ended();
    int stop();

    std::unique_ptr<FileDescriptor> socket_;
    std::string python_;
    pid_t owner_, process_ = 0;
    bool is_in_step_ = true; // false while a reply is outstanding
};

// Starting a helper takes a second, so one that is given back waits for the next caller.
struct GiveBack {
    void operator()(Helper *helper) const noexcept;
};
using BorrowedHelper = std::unique_ptr<Helper, GiveBack>;
BorrowedHelper borrow_helper();
void stop_idle_helper();

// Fails for options that the compiler would refuse, and warns of those in the last that have no effect.
void check_options(Helper &helper, const std::vector<OptionText> &widest_first);
} // namespace ge::core
