#include "pool/remote/spread_pool.h"

#include <fmt/format.h>

namespace shoal::pool {

void SpreadPool::open(std::span<const Peer> peers, std::span<const std::uint64_t> workers,
                      const MessageWriter& greeting) {
  const auto standing = Assigning(engine_->dispatcher(), 0).snapshots().set_standing(greeting);
  const Settings& here = engine_->segment().settings();
  RemoteSettings settings{.workers = 0,
                          .first_worker = here.workers,
                          .threads = here.threads,
                          .retries = engine_->dispatcher().retries(),
                          .task_timeout = engine_->task_timeout().count(),
                          .tasks_per_worker = here.tasks_per_worker};
  for (std::size_t peer = 1; peer < peers.size(); ++peer) {
    if (workers[peer] == 0) continue;
    settings.workers = static_cast<std::int32_t>(workers[peer]);
    proxies_.try_emplace(peer, *engine_, proxies_.size() + 1, Streams{.pool = id_, .peer = peer},
                         peers[peer], settings, greeting, standing);
    unended_.insert(peer);
    settings.first_worker += settings.workers;
  }
  engine_->set_has_other_nodes(true);
}

void SpreadPool::accept(std::size_t peer, const Notice& notice, std::string_view frames) {
  if (notice.kind == Notice::Kind::ended) unended_.erase(peer);
  const auto found = proxies_.find(peer);
  if (found == proxies_.end()) return;
  if (notice.kind != Notice::Kind::frames) return;
  found->second.confirm(notice);
  try {
    Assigning accounts(engine_->dispatcher(), found->second.node());
    found->second.receive(accounts, frames);
    accounts.commit();
  } catch (const std::exception& error) {
    fail(peer, error.what());
  }
}

void SpreadPool::advance(Wishes& wishes) {
  if (engine_->segment().is_stopping() || engine_->has_finished()) return tell_to_end();
  Dispatcher& dispatcher = engine_->dispatcher();
  bool is_one_idle = false;
  std::optional<std::pair<std::size_t, std::string>> failure;
  for (auto& [peer, proxy] : proxies_) {
    Assigning accounts(dispatcher, proxy.node());
    if (!accounts.is_open()) return;
    try {
      const bool has_room = proxy.supply(accounts);
      wishes.has_room |= has_room;
      wishes.hesitates |= !has_room && accounts.surplus() > 0 && proxy.has_idle_workers(accounts);
    } catch (const std::exception& error) {
      failure = {peer, error.what()};
      break;
    }
    is_one_idle |=
        accounts.surplus() < 0 || (accounts.surplus() == 0 && proxy.has_idle_workers(accounts));
    if (accounts.surplus() <= 0 && accounts.held() == 0) continue;
    wishes.has_tasks = true;
    wishes.rest = std::min(wishes.rest, proxy.streams().rest);
  }
  if (failure) fail(failure->first, failure->second);
  for (auto& [peer, proxy] : proxies_) {
    if (is_one_idle) proxy.recall_overdue(Assigning(dispatcher, proxy.node()));
    line_.flush(proxy.streams());
  }
  Assigning(dispatcher, 0).snapshots().forget_dropped_arrays();
}

void SpreadPool::tell_to_end() {
  const Told due = engine_->dispatcher().has_stopped() ? Told::to_terminate : Told::to_close;
  if (std::exchange(told_, due) == due) return;
  proxies_.clear();
  const Notice notice{.kind = due == Told::to_close ? Notice::Kind::close : Notice::Kind::terminate,
                      .pool = id_,
                      .number = engine_->was_interrupted() ? 1U : 0U};
  for (const std::size_t peer : unended_) line_.send(peer, notice);
}

void SpreadPool::remove(std::size_t peer, std::string_view how) {
  const auto found = proxies_.find(peer);
  if (found == proxies_.end()) return;
  const std::size_t node = found->second.node();
  proxies_.erase(found);
  Assigning accounts(engine_->dispatcher(), node);
  if (!accounts.is_open()) return;
  accounts.lose(fmt::format("its node {} {}", engine_->dispatcher().nodes()[node].name, how));
  accounts.commit();
}

void SpreadPool::fail(std::size_t peer, std::string_view why) {
  if (why.ends_with('.')) why.remove_suffix(1);
  const std::string& name = engine_->dispatcher().nodes()[proxies_.at(peer).node()].name;
  os::warn(fmt::format("a pool goes on without {}: {}.", name, why));
  remove(peer, fmt::format("has left the pool: {}", why));
  line_.send(peer, {.kind = Notice::Kind::terminate, .pool = id_});
}

void SpreadPool::lose(std::size_t peer, std::string_view how) {
  unended_.erase(peer);
  remove(peer, how);
}

}  // namespace shoal::pool
