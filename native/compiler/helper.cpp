#include "helper.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "../graph/air.h"

namespace ge::core {
namespace {
constexpr const char *kWeightFrame = "_weight_frame";
constexpr const char *kStart = "import sys; sys.path.append(sys.argv[1]); from ge._helper import serve; serve()";

std::atomic<Helper *> idle_helper;

// This library lies in <packages>/gecore/runtime/lib.
std::string packages_folder() {
    Dl_info library = {};
    if (!dladdr(&kStart, &library) || !library.dli_fname) return "";
    return folder_of(folder_of(library.dli_fname) + "/../../../");
}

// The packages lie in <prefix>/lib/python3.x/site-packages. Failing that, the PATH decides.
std::string find_python(const std::string &packages) {
    if (const char *chosen = std::getenv("GE_PYTHON"); chosen && *chosen) return chosen;
    const std::string beside = folder_of(packages + "/../../../") + "/bin/" GE_PYTHON_NAME;
    const bool has_prefix = packages.find("/" GE_PYTHON_NAME "/") != std::string::npos;
    return has_prefix && access(beside.c_str(), X_OK) == 0 ? beside : GE_PYTHON_NAME;
}

template <class T>
std::string_view bytes_of(const std::vector<T> &values) {
    return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
}

Dims integers_in(const Buffer &frame) {
    Dims values(frame.size / sizeof(int64_t));
    if (!values.empty()) std::memcpy(values.data(), frame.data.get(), values.size() * sizeof(int64_t));
    return values;
}
} // namespace

OptionText option_text(GeOptions options) {
    OptionText text;
    for (const char *each : array_of(options.strings, static_cast<int64_t>(2 * options.count), "the options"))
        text += text_of(each, "an option's key or value") + '\0';
    return text;
}

Request::Request(std::string verb) {
    const std::unique_ptr<char, void (*)(void *)> folder(getcwd(nullptr, 0), std::free);
    text(std::move(verb)).text(folder ? folder.get() : "");
}

Request &Request::text(std::string value) { return bytes(texts_.emplace_back(std::move(value))); }

Request &Request::integers(const Dims &values) { return text(std::string(bytes_of(values))); }

Request &Request::bytes(std::string_view value) {
    frames_.push_back(value);
    return *this;
}

Request &Request::tensor(const TensorData &value) {
    Dims head = {value.descriptor.data_type, value.descriptor.format};
    head.insert(head.end(), value.descriptor.shape.begin(), value.descriptor.shape.end());
    return integers(head).bytes(buffers_.emplace_back(value.data).view());
}

Request &Request::graph(const GraphBody &value) {
    std::vector<Buffer> weights;
    const Encoder model = encode_air(value, [&](const Buffer &weight) {
        weights.push_back(weight);
        return Attributes{{kWeightFrame, int_attribute(static_cast<int64_t>(weights.size()) - 1)}};
    });
    bytes(buffers_.emplace_back(model.flatten()).view()).text(value.folder);
    for (const Buffer &weight : weights) bytes(buffers_.emplace_back(weight).view());
    return *this;
}

Buffer Reply::bytes() {
    if (!has_more())
        fail("the compiler's reply is cut short: the library and the Python package must be of one release");
    return frames_[next_++];
}

Dims Reply::integers() { return integers_in(bytes()); }

TensorData Reply::tensor() {
    const Dims head = integers();
    const auto type = static_cast<int32_t>(head.at(0)), format = static_cast<int32_t>(head.at(1));
    return {describe(Dims(head.begin() + 2, head.end()), type, format), bytes()};
}

GraphRef Reply::graph() {
    const Buffer model = bytes(), folder = bytes();
    GraphRef graph = decode_air(model, "the compiler's reply", [&](Node &node) -> std::optional<Buffer> {
        const std::optional<int64_t> place = find_int(node.attrs, kWeightFrame);
        if (!place) return std::nullopt;
        node.attrs.erase(kWeightFrame);
        return frames_.at(next_ + static_cast<size_t>(*place));
    });
    graph->folder = folder.view();
    return graph;
}

Helper::Helper() : owner_(getpid()) {
    std::string packages = packages_folder(), safe_path = "-P", command = "-c", start = kStart;
    python_ = find_python(packages);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) fail_from_errno("cannot make a socket");
    const FileDescriptor theirs(ends[1]);
    socket_ = std::make_unique<FileDescriptor>(ends[0]);

    char *arguments[] = {python_.data(), safe_path.data(), command.data(), start.data(), packages.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    errno = posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
    if (errno == 0) errno = posix_spawnp(&process_, arguments[0], &actions, nullptr, arguments, environ);
    const int cause = errno;
    posix_spawn_file_actions_destroy(&actions);
    errno = cause;
    if (cause)
        fail_from_errno(join("the compiler needs the Python that has graph-engine, which GE_PYTHON can name, but '",
                             python_, "' does not start"));
}

Helper::~Helper() { stop(); }

int Helper::stop() {
    int status = 0;
    if (process_ && owner_ == getpid()) {
        shutdown(socket_->get(), SHUT_RDWR); // it ends as soon as it sees that
        while (waitpid(process_, &status, 0) < 0 && errno == EINTR) continue;
    }
    process_ = 0;
    return status;
}

bool Helper::is_usable() const {
    char next = 0;
    if (!process_ || owner_ != getpid() || !is_in_step_) return false;
    return recv(socket_->get(), &next, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN;
}

void Helper::fail_as_ended() {
    const int status = stop();
    if (WIFSIGNALED(status))
        fail("the compiler's process was ended by signal ", WTERMSIG(status),
             WTERMSIG(status) == SIGKILL ? ", as when memory runs out" : "");
    fail("the compiler's process, '", python_, "', has ended with status ", WEXITSTATUS(status),
         ": GE_PYTHON can name the Python that has graph-engine");
}

void Helper::send(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t sent = ::send(socket_->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) fail_as_ended();
        if (sent > 0) bytes.remove_prefix(static_cast<size_t>(sent));
    }
}

Buffer Helper::receive(size_t size) {
    Buffer frame = Buffer::allocate(size);
    for (size_t done = 0; done < size;) {
        const ssize_t count = recv(socket_->get(), frame.data.get() + done, size - done, MSG_WAITALL);
        if (count == 0 || (count < 0 && errno != EINTR)) fail_as_ended();
        if (count > 0) done += static_cast<size_t>(count);
    }
    return frame;
}

Reply Helper::ask(const Request &request) {
    if (!process_ || owner_ != getpid() || !is_in_step_)
        fail("the session has lost the compiler's process, by a failure or a fork: make a new session");
    Dims head = {static_cast<int64_t>(request.frames().size())};
    for (const std::string_view frame : request.frames()) head.push_back(static_cast<int64_t>(frame.size()));
    is_in_step_ = false;
    send(bytes_of(head));
    for (const std::string_view frame : request.frames()) send(frame);
    const auto count = static_cast<size_t>(integers_in(receive(sizeof(int64_t)))[0]);
    std::vector<Buffer> frames;
    for (const int64_t size : integers_in(receive(count * sizeof(int64_t))))
        frames.push_back(receive(static_cast<size_t>(size)));
    is_in_step_ = true;
    Reply reply(std::move(frames));
    if (const Buffer message = reply.bytes(); message.size) fail(message.view());
    return reply;
}

void GiveBack::operator()(Helper *helper) const noexcept {
    delete (helper->is_usable() ? idle_helper.exchange(helper) : helper);
}

BorrowedHelper borrow_helper() {
    std::unique_ptr<Helper> idle(idle_helper.exchange(nullptr));
    return BorrowedHelper(idle && idle->is_usable() ? idle.release() : new Helper());
}

void stop_idle_helper() { delete idle_helper.exchange(nullptr); }

void check_options(Helper &helper, const std::vector<OptionText> &widest_first) {
    Request request("check");
    for (const OptionText &options : widest_first) request.bytes(options);
    helper.ask(request);
}
} // namespace ge::core
