#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace ge::core {
// Does jobs in order, on a thread that starts with the first. Its destructor waits for all of them.
class WorkQueue {
public:
    WorkQueue() = default;
    WorkQueue(const WorkQueue &) = delete;
    WorkQueue &operator=(const WorkQueue &) = delete;

    ~WorkQueue() {
        {
            const std::lock_guard locked(state_->lock);
            state_->is_closed = true;
        }
        state_->changed.notify_one();
        if (thread_.get_id() == std::this_thread::get_id()) thread_.detach(); // a job is destroying the queue
        if (thread_.joinable()) thread_.join();
    }

    // The job must not throw.
    void add(std::function<void()> job) {
        const std::lock_guard locked(state_->lock);
        if (!thread_.joinable()) thread_ = std::thread([state = state_] { work(*state); });
        state_->jobs.push_back(std::move(job));
        state_->changed.notify_one();
    }

private:
    struct State {
        std::mutex lock;
        std::condition_variable changed;
        std::deque<std::function<void()>> jobs;
        bool is_closed = false;
    };

    static void work(State &state) {
        for (;;) {
            std::unique_lock locked(state.lock);
            state.changed.wait(locked, [&] { return state.is_closed || !state.jobs.empty(); });
            if (state.jobs.empty()) return;
            const std::function<void()> job = std::move(state.jobs.front());
            state.jobs.pop_front();
            locked.unlock();
            job();
        }
    }

    std::shared_ptr<State> state_ = std::make_shared<State>();
    std::thread thread_;
};
} // namespace ge::core
