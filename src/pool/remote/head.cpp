#include "pool/remote/head.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace shoal::pool {
namespace {

// The first beats follow each other at once, so that the first map has a good estimate.
constexpr int quick_beats = 8;
// Clocks drift apart, so an old estimate gets worse. Quartz keeps within this.
constexpr double drift = 100e-6;

os::Seconds nap_for(const Wishes& wishes) {
  if (wishes.hesitates) return os::Seconds(0.001);
  return os::Seconds(wishes.has_tasks ? std::max(wishes.rest, busy_seconds) : 0.05);
}

}  // namespace

Head::Head(const comm::AddressMap& addresses, std::vector<Peer> peers, os::Seconds timeout)
    : line_(std::make_shared<Line>(addresses, 0)),
      timeout_(timeout),
      peers_(std::move(peers)),
      watches_(peers_.size()) {
  watches_.front().has_left = true;
  thread_ = os::start_thread("shoal-nodes", [this] { run(); });
}

std::vector<std::uint64_t> Head::divide(std::optional<std::uint64_t> workers) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::uint64_t> cpus;
  for (std::size_t peer = 0; peer < peers_.size(); ++peer) {
    const bool is_there = peer == 0 || (!watches_[peer].is_lost && !is_leaving_);
    cpus.push_back(is_there ? peers_[peer].cpus : 0);
  }
  return sched::divide_workers(workers, cpus);
}

std::vector<sched::Node> Head::nodes_of(std::span<const std::uint64_t> workers) const {
  std::vector<sched::Node> nodes;
  for (std::size_t peer = 0; peer < workers.size(); ++peer) {
    if (workers[peer] > 0) nodes.push_back({peers_[peer].name, workers[peer]});
  }
  return nodes;
}

void Head::spread(const std::shared_ptr<Engine>& engine, std::span<const std::uint64_t> workers,
                  MessageWriter& greeting) {
  const std::scoped_lock lock(mutex_);
  if (is_leaving_) return;
  auto pool = std::make_unique<SpreadPool>(engine, ++last_pool_, *line_);
  pool->open(peers_, workers, greeting);
  for (std::size_t peer = 1; peer < peers_.size(); ++peer) {
    if (watches_[peer].is_lost) pool->lose(peer, "was lost");
  }
  engine->dispatcher().on_news_for_nodes([alerted = line_] { alerted->alert(); });
  // The proxies read it as they send it, so it stays for as long as the pool does.
  engine->dispatcher().keep(greeting);
  pools_.emplace(last_pool_, std::move(pool));
  line_->alert();
}

bool Head::leave() {
  if (thread_.joinable()) {
    std::unique_lock lock(mutex_);
    is_leaving_ = true;
    const Notice notice{.kind = Notice::Kind::leave, .number = have_all_lasted() ? 1U : 0U};
    for (std::size_t peer = 1; peer < peers_.size(); ++peer) line_->send(peer, notice);
    lock.unlock();
    thread_.join();
  }
  return have_all_lasted();
}

bool Head::have_all_lasted() const { return std::ranges::none_of(watches_, &Watch::is_lost); }

void Head::run() {
  Wishes wishes;
  for (os::Seconds nap{0};; nap = nap_for(wishes)) {
    const bool is_resting = wishes.has_tasks && wishes.rest > 0;
    line_->receive(nap, is_resting, is_resting || wishes.has_room || !wishes.has_tasks,
                   [&](std::size_t peer, const Notice& notice, std::string_view frames) {
                     const std::scoped_lock lock(mutex_);
                     accept(peer, notice, frames);
                   });
    const std::scoped_lock lock(mutex_);
    if (os::now() - beaten_at_ >= beat_seconds) beat();
    const auto is_gone = [](const Watch& each) { return each.has_left || each.is_lost; };
    if (is_leaving_ && std::ranges::all_of(watches_, is_gone)) {
      for (const auto& [id, pool] : pools_) {
        for (std::size_t peer = 1; peer < peers_.size(); ++peer)
          pool->lose(peer, "has left, since the program is ending");
      }
      return pools_.clear();
    }
    wishes = {};
    for (const auto& [id, pool] : pools_) pool->advance(wishes);
    std::erase_if(pools_, [](const auto& each) { return each.second->has_ended(); });
  }
}

void Head::accept(std::size_t peer, const Notice& notice, std::string_view frames) {
  Watch& watch = watches_[peer];
  if (watch.is_lost) return;
  watch.silence.hear();
  if (notice.kind == Notice::Kind::beat) return accept_beat(peer, notice);
  if (notice.kind == Notice::Kind::leave) {
    watch.has_left = true;
    if (!is_leaving_) lose(peer, "has given up on this one");
  } else if (const auto pool = pools_.find(notice.pool); pool != pools_.end()) {
    pool->second->accept(peer, notice, frames);
  }
}

// The answer was given at some time during the round trip, so the shortest tells the clock best.
void Head::accept_beat(std::size_t peer, const Notice& notice) {
  Watch& watch = watches_[peer];
  const double now = os::now();
  const double trip = now - notice.asked_at;
  watch.clock_error += drift * beat_seconds;
  if (trip / 2 <= watch.clock_error) {
    watch.clock_error = trip / 2;
    peers_[peer].clock_offset = notice.answered_at - std::midpoint(notice.asked_at, now);
    if (watch.answers < quick_beats) peers_[peer].round_trip = std::max(trip, Peer().round_trip);
  }
  if (++watch.answers < quick_beats) line_->send(peer, {.kind = notice.kind, .asked_at = now});
}

void Head::beat() {
  beaten_at_ = os::now();
  for (std::size_t peer = 1; peer < peers_.size(); ++peer) {
    Watch& watch = watches_[peer];
    if (watch.is_lost || watch.has_left) continue;
    const double silence = watch.silence.go_on(beaten_at_);
    if (const auto how = silence > 2 * beat_seconds ? line_->departure(peer) : std::nullopt) {
      lose(peer, *how);
    } else if (silence > timeout_.count()) {
      lose(peer, fmt::format("has not answered for {:g} s", timeout_.count()));
    } else {
      line_->send(peer, {.kind = Notice::Kind::beat, .asked_at = os::now()});
    }
  }
}

void Head::lose(std::size_t peer, const std::string& how) {
  watches_[peer].is_lost = true;
  os::warn(fmt::format("node {} {}. The pools go on without it.", peers_[peer].name, how));
  line_->send(peer, {.kind = Notice::Kind::leave});  // In case it is only slow.
  for (const auto& [id, pool] : pools_) pool->lose(peer, how);
}

}  // namespace shoal::pool
