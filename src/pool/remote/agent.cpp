#include "pool/remote/agent.h"

#include <algorithm>

namespace shoal::pool {

Agent::Agent(const comm::AddressMap& peers, std::size_t own, std::string name, os::Seconds timeout)
    : line_(std::make_shared<Line>(peers, own)), name_(std::move(name)), timeout_(timeout) {
  thread_ = os::start_thread("shoal-nodes", [this] {
    run();
    // Release: pairs with the acquire in next_engine(), whose caller then reads the ending.
    has_ended_.store(true, std::memory_order_release);
    bell_.ring();
  });
}

Agent::~Agent() {
  is_abandoned_.store(true, std::memory_order_relaxed);
  line_->alert();
  thread_.join();
}

std::shared_ptr<Engine> Agent::next_engine() {
  std::shared_ptr<Engine> engine;
  const auto has_answer = [&] {
    const std::scoped_lock lock(mutex_);
    if (!engine && !unstarted_.empty()) {
      engine = std::move(unstarted_.front());
      unstarted_.pop_front();
    }
    return engine || has_ended_.load(std::memory_order_acquire);
  };
  os::wait_until(bell_, has_answer, [](os::Seconds /*waited*/) {});
  return engine;
}

void Agent::start(std::shared_ptr<Engine> engine) {
  engine->dispatcher().on_news_for_nodes([alerted = line_] { alerted->alert(); });
  const std::scoped_lock lock(mutex_);
  unstarted_.push_back(std::move(engine));
  bell_.ring();
}

void Agent::run() {
  for (os::Seconds nap{0}; !ending_ || !pools_.empty(); nap = report()) {
    if (is_abandoned_.load(std::memory_order_relaxed)) return end(Ending::program_was_lost);
    line_->receive(nap, is_resting(), true,
                   [&](std::size_t /*peer*/, const Notice& notice, std::string_view frames) {
                     accept(notice, frames);
                   });
    if (silence_.go_on(os::now()) > timeout_.count() ||
        (silence_.go_on(os::now()) > 2 * beat_seconds && line_->departure(0))) {
      end(Ending::program_was_lost);
    }
  }
  line_->send(0, {.kind = Notice::Kind::leave});
}

bool Agent::is_resting() const {
  return !pools_.empty() &&
         std::ranges::all_of(pools_, [](const auto& each) { return each.second.is_resting(); });
}

void Agent::end(Ending how) {
  if (ending_) return;
  ending_ = how;
  for (auto& [id, pool] : pools_) pool.terminate(false);
}

void Agent::accept(const Notice& notice, std::string_view frames) {
  silence_.hear();
  if (notice.kind == Notice::Kind::beat) {
    line_->send(0, {.kind = notice.kind, .asked_at = notice.asked_at, .answered_at = os::now()});
  } else if (notice.kind == Notice::Kind::leave) {
    end(notice.number != 0 ? Ending::all_lasted : Ending::a_node_was_lost);
  } else if (!ending_) {
    accept_for_pool(notice, frames);
  }
}

void Agent::accept_for_pool(const Notice& notice, std::string_view frames) {
  if (notice.pool > last_pool_) {
    last_pool_ = notice.pool;
    pools_.try_emplace(notice.pool, notice.pool, name_,
                       [this](auto engine) { start(std::move(engine)); });
  }
  const auto found = pools_.find(notice.pool);
  if (found == pools_.end())
    return line_->send(0, {.kind = Notice::Kind::ended, .pool = notice.pool});
  Mirror& pool = found->second;
  try {
    if (notice.kind == Notice::Kind::frames) {
      pool.streams().note(notice);
      pool.streams().rest = notice.rest;
      pool.receive(frames);
    }
    if (notice.kind == Notice::Kind::close) pool.close();
    if (notice.kind == Notice::Kind::terminate) pool.terminate(notice.number != 0);
  } catch (const std::exception& error) {
    pool.fail(error.what());
  }
}

os::Seconds Agent::report() {
  os::Seconds nap(beat_seconds);
  std::erase_if(pools_, [&](const auto& listed) {
    if (!listed.second.has_ended()) return false;
    line_->send(0, {.kind = Notice::Kind::ended, .pool = listed.first});
    return true;
  });
  for (auto& [id, pool] : pools_) {
    try {
      nap = std::min(nap, pool.report());
    } catch (const std::exception& error) {
      pool.fail(error.what());
    }
    line_->flush(pool.streams());
  }
  return nap;
}

}  // namespace shoal::pool
