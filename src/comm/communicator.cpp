#include "comm/communicator.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <array>
#include <exception>
#include <stdexcept>
#include <vector>

#include "comm/coll/inter/inter_node.h"
#include "comm/coll/intra/intra_node.h"
#include "comm/ending.h"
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

std::string_view name_of(const Message& message) {
  if (message.side == Message::Side::send)
    return message.object != nullptr ? "send_object" : "send";
  return message.object != nullptr ? "recv_object" : "recv";
}

Communicator::Start start_of(const Call& call) {
  return starts_early(call) ? Communicator::Start::early : Communicator::Start::with_run;
}

// A place in the order of calls, and nothing else.
class EmptyJob final : public Job {
 public:
  EmptyJob() : Job(0, 0) {}
  Stage start() noexcept override { return Stage::complete; }
  void remind_peers() noexcept override {}
  void run() override {}
};

}  // namespace

template <class Body>
class Communicator::BodyJob final : public Job {
 public:
  BodyJob(Communicator& group, Signature signature, Body body, Start start)
      : Job(bytes_of(signature), group.size()),
        group_(group),
        signature_(std::move(signature)),
        body_(std::move(body)),
        start_(group.group_link_ ? Start::with_run : start) {}

  Stage start() noexcept override {
    if (start_ == Start::with_run) return Stage::unstarted;
    const Stage stage = group_.channel_.start(signature_, [&] { body_(*group_.collectives_); });
    return stage == Stage::complete && start_ == Start::early_and_may_go_on ? Stage::joined : stage;
  }
  void remind_peers() noexcept override { group_.channel_.remind_peers(); }
  void run() override {
    group_.channel_.run(signature_, [&] { body_(*group_.collectives_); });
  }

 private:
  Communicator& group_;
  Signature signature_;
  Body body_;
  Start start_;
};

template <class Work>
class Communicator::PendingJob final : public Pending {
 public:
  template <class... Arguments>
  explicit PendingJob(std::shared_ptr<Communicator> communicator, Arguments&&... arguments)
      : Pending(std::move(communicator), job_), job_(std::forward<Arguments>(arguments)...) {
    group().sequencer_.submit(job_);
  }
  PendingJob(const PendingJob&) = delete;
  PendingJob& operator=(const PendingJob&) = delete;
  ~PendingJob() override { give_up(); }

 private:
  void poll() override { group().sequencer_.poll(); }
  void block() override { group().sequencer_.wait(job_); }
  void block_for(os::Seconds timeout) override { group().sequencer_.wait_for(job_, timeout); }
  void end() noexcept override { group().sequencer_.wait_regardless(job_); }

  Work job_;
};

class Communicator::PendingMessage final : public Pending {
 public:
  PendingMessage(std::shared_ptr<Communicator> communicator, Message&& message)
      : Pending(std::move(communicator), transfer_),
        transfer_(std::move(message), group().health_.timeouts()) {
    group().mailbox_.submit(transfer_);
  }
  PendingMessage(const PendingMessage&) = delete;
  PendingMessage& operator=(const PendingMessage&) = delete;
  ~PendingMessage() override { give_up(); }

  int* peer() override { return &transfer_.message.peer; }

 private:
  void poll() override { group().mailbox_.poll(); }
  void block() override { group().mailbox_.wait(transfer_); }
  void block_for(os::Seconds timeout) override { group().mailbox_.wait_for(transfer_, timeout); }
  void end() noexcept override { group().mailbox_.end_all(); }

  Transfer transfer_;
};

std::shared_ptr<Communicator> Communicator::create(const os::Fd& file, const Membership& members) {
  std::shared_ptr<Communicator> group(new Communicator(file, members), [](Communicator* dropped) {
    // A forked child has neither the threads nor the right to leave.
    if (!dropped->in_forked_child()) delete dropped;
  });
  if (group->size() > 1) watch_ending(std::shared_ptr<Health>(group, &group->health_));
  return group;
}

Communicator::Communicator(const os::Fd& file, const Membership& members)
    : rank_map_(members.rank_map),
      segment_(file, rank_map_.local_rank(), rank_map_.local_size()),
      health_(segment_, rank_map_, members.name, members.timeouts),
      channel_(segment_, health_),
      group_link_(members.address_map
                      ? std::make_unique<GroupLink>(*members.address_map, members.key, health_,
                                                    segment_.home().mail_bell)
                      : nullptr),
      collectives_(group_link_ ? on_many_nodes(rank_map_, channel_, *group_link_)
                               : on_one_node(rank_map_, channel_)),
      mailbox_(segment_, health_, group_link_.get()),
      sequencer_(segment_.home().for_collectives) {
  if (!group_link_) return;
  health_.on_report(
      [this](const Failure& failure) { group_link_->tell_leaders(rank_map_, failure); });
}

Communicator::~Communicator() {
  end_group(health_);
  health_.leave();
}

void Communicator::refuse_forked_child() const {
  throw Error(fmt::format(
      "group \"{}\" was used in a forked child. Only the process that joined it is rank {}.",
      name(), rank()));
}

void Communicator::refuse_nested_wait() const {
  throw Error(fmt::format("a signal handler used group \"{}\" in the middle of another call on it.",
                          name()));
}

void Communicator::run(const Signature& signature, os::FunctionRef<void(Collectives&)> body,
                       Start start) {
  check_process();
  check_not_nested();
  using Turn = Sequencer::Caller::Turn;
  const Sequencer::Caller caller(sequencer_);
  // A rank that is alone has nobody with whom to disagree on the order.
  if (caller.turn() == Turn::conflict && size() > 1) fail_with_threads(signature.operation);
  caller.turn() == Turn::now ? channel_.run(signature, [&] { body(*collectives_); })
                             : run_queued(signature, body, start);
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

void Communicator::run_queued(const Signature& signature, os::FunctionRef<void(Collectives&)> body,
                              Start start) {
  BodyJob job(*this, signature, body, start);
  sequencer_.submit(job);
  try {
    sequencer_.wait(job);
  } catch (...) {
    if (!job.done() && !in_forked_child()) {
      health_.report_giving_up(
          fmt::format("{} on group \"{}\"", name_of(signature.operation), name()));
      sequencer_.wait_regardless(job);
    }
    throw;
  }
  job.rethrow();
}

template <class Body>
std::unique_ptr<Pending> Communicator::submit_body(Signature signature, Body body, Start start) {
  check_process();
  check_not_nested();
  return std::make_unique<PendingJob<BodyJob<Body>>>(shared_from_this(), *this,
                                                     std::move(signature), std::move(body), start);
}

std::unique_ptr<Pending> Communicator::submit(Signature signature,
                                              std::function<void(Collectives&)> body, Start start) {
  return submit_body(std::move(signature), std::move(body), start);
}

void Communicator::run(const Call& call) {
  run(
      comm::check(call, rank(), size()), [&](Collectives& all) { execute(all, call); },
      start_of(call));
}

std::unique_ptr<Pending> Communicator::submit(Call call) {
  Signature signature = comm::check(call, rank(), size());
  const Start start = start_of(call);
  return submit_body(
      std::move(signature),
      [checked = std::move(call)](Collectives& all) { execute(all, checked); }, start);
}

std::unique_ptr<Pending> Communicator::after_queued() {
  check_process();
  check_not_nested();
  return std::make_unique<PendingJob<EmptyJob>>(shared_from_this());
}

void Communicator::check(const Message& message, std::string_view called) const {
  check_process();
  const bool sends = message.side == Message::Side::send;
  if (message.peer != no_rank && (sends || message.peer != any_source)) {
    check_rank(called, sends ? "dst" : "src", message.peer, size());
  }
  if (message.tag < 0) {
    throw std::invalid_argument(fmt::format("{}: tag {} is negative.", called, message.tag));
  }
  (sends ? check_input : check_output)(called, message.data);
}

// Returns the peer of the last.
int Communicator::run(std::span<Transfer> transfers) {
  std::optional<trace::TimedCall> timed;
  if (trace::is_on()) timed.emplace(event_for(transfers.back().message, name()));
  mailbox_.run(transfers);
  for (const Transfer& transfer : transfers) transfer.rethrow();
  const int peer = transfers.back().message.peer;
  if (timed) timed->event().numbers[0] = static_cast<std::uint64_t>(peer);
  return peer;
}

int Communicator::run(Message&& message) {
  check(message, name_of(message));
  if (message.peer == no_rank) return no_rank;
  if (!trace::is_on() && mailbox_.try_send(message)) return message.peer;
  Transfer transfer(std::move(message), health_.timeouts());
  return run(std::span(&transfer, 1));
}

int Communicator::run(Message&& send, Message&& receive) {
  check(send, "sendrecv");
  check(receive, "sendrecv");
  if (send.peer == no_rank) return run(std::move(receive));
  if (receive.peer == no_rank) {
    run(std::move(send));
    return no_rank;
  }
  if (!trace::is_on() && mailbox_.try_send(send)) return run(std::move(receive));
  std::vector<std::byte> copy(send.data.may_overlap(receive.data) ? send.data.bytes() : 0);
  if (!copy.empty()) {
    send.data.read(0, copy.size(), copy.data());
    send.data = View(copy.data(), send.data.count(), send.data.dtype());
  }
  const Timeouts timeouts = health_.timeouts();
  std::array<Transfer, 2> both{{{std::move(send), timeouts}, {std::move(receive), timeouts}}};
  return run(std::span<Transfer>(both));
}

std::unique_ptr<Pending> Communicator::submit(Message&& message) {
  check(message, name_of(message));
  std::optional<trace::TimedCall> timed;
  if (trace::is_on() && message.peer != no_rank) timed.emplace(event_for(message, name()));
  if (message.side == Message::Side::send &&
      (message.peer == no_rank || mailbox_.try_send(message))) {
    return nullptr;
  }
  return std::make_unique<PendingMessage>(shared_from_this(), std::move(message));
}

}  // namespace shoal::comm
