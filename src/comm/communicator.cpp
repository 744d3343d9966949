#include "comm/communicator.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <stdexcept>

#include "comm/coll/inter/inter_node.h"
#include "comm/coll/intra/intra_node.h"
#include "trace/call.h"

namespace shoal::comm {
namespace {

trace::Event event_for(const Message& message, std::string_view group) {
  return {.kind = trace::Kind::message,
          .numbers = {static_cast<std::uint64_t>(message.peer), message.data.bytes(),
                      static_cast<std::uint64_t>(message.tag)},
          .name = std::string_view(message.side == Message::Side::send ? "send" : "recv"),
          .group = group};
}

}  // namespace

std::shared_ptr<Communicator> Communicator::create(const os::Fd& file, const Membership& members) {
  return {new Communicator(file, members), [](Communicator* communicator) {
            // A forked child has neither the threads nor the right to leave.
            if (!communicator->in_forked_child()) delete communicator;
          }};
}

Communicator::Communicator(const os::Fd& file, const Membership& members)
    : rank_map_(members.rank_map),
      segment_(file, rank_map_.local_rank(), rank_map_.local_size()),
      health_(segment_, rank_map_, members.name, members.timeouts),
      channel_(segment_, health_),
      group_link_(members.address_map ? std::make_unique<GroupLink>(
                                            *members.address_map, members.key, health_,
                                            segment_.member(rank_map_.local_rank()).mail_bell)
                                      : nullptr),
      collectives_(group_link_ ? on_many_nodes(rank_map_, channel_, *group_link_)
                               : on_one_node(rank_map_, channel_)),
      mailbox_(segment_, health_, group_link_.get()) {
  if (!group_link_) return;
  health_.on_report(
      [this](const Failure& failure) { group_link_->tell_leaders(rank_map_, failure); });
}

Communicator::~Communicator() { health_.leave(); }

void Communicator::refuse_forked_child() const {
  throw Error(fmt::format(
      "group \"{}\" was used in a forked child. Only the process that joined it is rank {}.",
      name(), rank()));
}

void Communicator::refuse_nested_wait() const {
  throw Error(fmt::format("a signal handler used group \"{}\" in the middle of another call on it.",
                          name()));
}

void Communicator::run(const Signature& signature, os::FunctionRef<void(Collectives&)> body) {
  check_process();
  check_not_nested();
  const auto job = [&] { channel_.run(signature, [&] { body(*collectives_); }); };
  using Turn = Sequencer::Caller::Turn;
  const Sequencer::Caller caller(sequencer_);
  // A rank that is alone has nobody with whom to disagree on the order.
  if (caller.turn() == Turn::conflict && size() > 1) fail_with_threads(signature.operation);
  caller.turn() == Turn::now ? job() : run_queued(signature.operation, job);
  // This call may have met the one that the peers made on their other thread. Relaxed: it is only
  // a flag.
  if (has_had_two_callers_.load(std::memory_order_relaxed)) fail_with_threads(signature.operation);
}

void Communicator::fail_with_threads(Operation operation) {
  has_had_two_callers_.store(true, std::memory_order_relaxed);
  health_.report(
      {FailureKind::mismatch, rank(),
       fmt::format("{} on group \"{}\": two threads of rank {} are in collective calls at "
                   "once, so their order may differ between ranks.\nGive each thread a "
                   "group of its own, from split(), or let them take turns.",
                   name_of(operation), name(), rank())});
  health_.raise();
}

void Communicator::run_queued(Operation operation, os::FunctionRef<void()> job) {
  const std::shared_ptr<Completion> queued = sequencer_.submit(job);
  try {
    queued->wait();
  } catch (...) {
    if (!queued->done() && !in_forked_child()) {
      health_.report_giving_up(fmt::format("{} on group \"{}\"", name_of(operation), name()));
      queued->wait_regardless();
    }
    throw;
  }
  queued->rethrow();
}

std::unique_ptr<Pending> Communicator::submit(Signature signature,
                                              std::function<void(Collectives&)> body) {
  check_process();
  check_not_nested();
  return std::make_unique<Pending>(
      shared_from_this(),
      sequencer_.submit([this, call = std::move(signature), work = std::move(body)] {
        channel_.run(call, [&] { work(*collectives_); });
      }));
}

void Communicator::run(const Call& call) {
  run(comm::check(call, rank(), size()), [&](Collectives& all) { execute(all, call); });
}

std::unique_ptr<Pending> Communicator::submit(Call call) {
  Signature signature = comm::check(call, rank(), size());
  return submit(std::move(signature),
                [checked = std::move(call)](Collectives& all) { execute(all, checked); });
}

std::unique_ptr<Pending> Communicator::after_queued() {
  check_process();
  check_not_nested();
  return std::make_unique<Pending>(shared_from_this(), sequencer_.submit([] {}));
}

void Communicator::check(const Message& message) const {
  check_process();
  const bool sends = message.side == Message::Side::send;
  const std::string_view called = sends ? "send" : "recv";
  if (sends || message.peer != any_source) {
    check_rank(called, sends ? "dst" : "src", message.peer, size());
  }
  if (message.tag < 0) {
    throw std::invalid_argument(fmt::format("{}: tag {} is negative.", called, message.tag));
  }
  (sends ? check_input : check_output)(called, message.data);
}

int Communicator::run(Message message) {
  check(message);
  if (!trace::is_on()) return mailbox_.run(std::move(message));
  trace::TimedCall timed(event_for(message, name()));
  const int peer = mailbox_.run(std::move(message));
  timed.event().numbers[0] = static_cast<std::uint64_t>(peer);
  return peer;
}

std::unique_ptr<Pending> Communicator::submit(Message message) {
  check(message);
  std::optional<trace::TimedCall> timed;
  if (trace::is_on()) timed.emplace(event_for(message, name()));
  return std::make_unique<Pending>(shared_from_this(), mailbox_.submit(std::move(message)));
}

void Pending::give_up() noexcept {
  if (!running()) return;
  communicator_->leave();
  completion_->wait_regardless();
}

bool Pending::done() const {
  communicator_->check_process();
  os::standing_poll();  // A program may loop on this instead of waiting.
  return completion_->done();
}

bool Pending::wait_for(os::Seconds timeout) const {
  return done() || completion_->wait_for(timeout);
}

void Pending::wait() const {
  if (!done()) {
    communicator_->check_not_nested();
    std::optional<trace::TimedCall> timed;
    if (trace::is_on())
      timed.emplace(trace::Event{.kind = trace::Kind::wait,
                                 .group = std::string_view(communicator_->name())});
    transfer_ != nullptr ? communicator_->mailbox_.wait(*transfer_) : completion_->wait();
  }
  was_told_.store(true, std::memory_order_relaxed);
  completion_->rethrow();
}

}  // namespace shoal::comm
