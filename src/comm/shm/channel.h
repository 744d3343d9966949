#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/core/pull_choice.h"
#include "comm/core/sequencer.h"
#include "comm/core/signature.h"
#include "comm/deadlock/stall.h"
#include "comm/shm/flags.h"
#include "comm/shm/health.h"
#include "comm/shm/segment.h"
#include "comm/shm/tuning.h"
#include "os/function_ref.h"

namespace shoal::comm {

/// How an exchange begins. All ranks pass the same.
struct Opening {
  std::size_t bytes = 0;     ///< The most that a rank stages in the first round.
  bool is_all = false;       ///< The call waits for nothing else.
  bool is_gathered = false;  ///< Some rank will read the first round of all.
  bool has_key = false;      ///< The first word of the notes is compared: see keys_agree().
  /// It has one round, which only this rank stages. That rank need not wait for the others.
  std::optional<int> lone_writer{};
};

/// The flags and windows that one node's algorithms are written on. Its ranks are local ranks,
/// except in failures. One thread uses it at a time.
///
/// A call is one or more exchanges. An exchange starts with open(), which waits for all ranks and
/// compares their calls. Later rounds are ordered by arrive() and await().
///
/// Exchanges use two sets of windows in turn, so none needs a closing barrier: a rank reuses a set
/// only after all have opened the exchange in between, and so have left the one before. Those with
/// a lone writer use only their slot, of which there are four. So a writer can be three ahead.
class Channel {
 public:
  Channel(const Segment& segment, Health& health);

  [[nodiscard]] int local_rank() const { return segment_.local_rank(); }
  [[nodiscard]] int local_size() const { return segment_.local_size(); }
  [[nodiscard]] const Segment& segment() const { return segment_; }
  [[nodiscard]] Health& health() const { return health_; }
  [[nodiscard]] Operation operation() const { return fingerprint_.operation; }

  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] const Neighbourhoods& neighbourhoods() const { return neighbourhoods_; }
  [[nodiscard]] bool has_tree() const { return flags_.tree() != nullptr; }
  /// All ranks must call these between the same two exchanges.
  void adapt(const Tuning& tuning, std::span<const Place> places);
  void stop_pulling() { tuning_.pull_from = never; }
  [[nodiscard]] PullChoice& pull_choice() { return pull_choice_; }
  [[nodiscard]] const PullChoice& pull_choice() const { return pull_choice_; }

  /// Runs `body` as the group's next call. An exception that leaves it breaks the group, unless the
  /// body has called finish().
  void run(const Signature& signature, os::FunctionRef<void()> body);

  /// Starts the call that the next run() will make, without waiting. It may be called again, to
  /// learn the stage. `body` must return as soon as an open() has returned false, and up to there
  /// it must be fit to run twice.
  Job::Stage start(const Signature& signature, os::FunctionRef<void()> body) noexcept;
  [[nodiscard]] bool only_starts() const { return only_starts_; }
  /// Nudges the ranks that have yet to open this exchange.
  void remind_peers() const { remind(opening_mark(exchange_)); }

  /// Says that the peers need nothing more from this rank in this call.
  void finish();

  /// Those of the current call: the group's, unless it has set a timeout of its own.
  [[nodiscard]] Timeouts timeouts() const;
  void set_call_timeout(std::optional<os::Seconds> timeout) { call_timeout_ = timeout; }

  /// For the rest of this call, waits do not warn, and time out `longer` late: the ranks here may
  /// be waiting for another node, and can tell better why.
  void defer_to_others(os::Seconds longer) { deferral_ = longer; }

  /// Starts an exchange, in which `stage` fills this rank's first window or its note. Returns true
  /// once all ranks have done so and their calls match, and false if the call only starts.
  ///
  /// Under a tree, the last rank to arrive runs `conclude` for all, unless their shapes differ.
  template <class Stage>
  [[nodiscard]] bool open(const Opening& opening, const Stage& stage) {
    return open(opening, stage, [] {});
  }
  template <class Stage>
  [[nodiscard]] bool open(const Opening& opening, const Stage& stage,
                          os::FunctionRef<void()> conclude) {
    if (!is_published_) {
      if (!prepare(opening)) return false;
      stage();
      publish(conclude);
    }
    if (only_starts_) return false;
    meet();
    return true;
  }

  /// Where `rank` stages `round`. Rounds that are window_count apart share a window.
  [[nodiscard]] std::byte* window(int rank, std::size_t round) const {
    if (round > 0 || first_ == First::in_window) return segment_.window(rank, exchange_, round);
    if (first_ == First::in_note) return note(rank);
    if (first_ == First::in_slot) return segment_.slot_window(rank, exchange_);
    return board() + (index(rank) * opening_.bytes);
  }

  /// Where `from` stages `bytes` for `to` alone, if `to` does the same for `from`. The two slots
  /// change hands after each use, so that a rank writes the lines that it has just read.
  [[nodiscard]] std::byte* pair_slot(int from, int to, std::size_t round, std::size_t bytes) const {
    const bool is_swapped = swapped_[use_of(round)] == bytes && first_ == First::in_window;
    if (is_swapped) std::swap(from, to);
    return window(from, round) + (index(to) * bytes);
  }
  /// All ranks call it once they have read the pair slots of `round`.
  void swap_pair_slots(std::size_t round, std::size_t bytes) {
    std::size_t& swapped = swapped_[use_of(round)];
    swapped = swapped == bytes ? 0 : bytes;
  }

  /// A few bytes that travel with the flag of open(). They are the first window if that fits.
  [[nodiscard]] std::byte* note(int rank) const {
    return segment_.header(rank, exchange_).payload.data();
  }

  /// Of the exchange that has been opened.
  [[nodiscard]] bool keys_agree() const;
  /// What `conclude` fills, with up to Opening::bytes. After open(), null if it has not run.
  [[nodiscard]] std::byte* conclusion() const;

  /// Publishes this rank's writes, and returns the number of the step that it has reached.
  std::uint64_t arrive();

  /// Returns once all ranks have reached `step`. Their writes before it are then visible.
  void await(std::uint64_t step);

  void sync() { await(arrive()); }

  /// Call it after reading peers' own arrays, and before the step that lets them return. Throws if
  /// one has abandoned the call, since its caller may have rewritten the array in the meantime.
  void expect_peers_in_call();

  /// Whether the group is broken for the current call. News of a mismatch in a later one can
  /// overtake this one's packets, which are then given a little time to arrive.
  bool is_spoilt();

  /// Throws if the call is spoilt or a rank was lost. For long work outside this class.
  void check_peers();

  /// The same for a wait outside this class, which also throws once its deadline has passed.
  void check_waiting_for(std::span<const int> missing, os::Seconds waited, Deadline& deadline);

  /// Breaks the group with "`where()`: `what`", and throws the first cause.
  [[noreturn]] void fail(FailureKind kind, int rank, const std::string& what);

  struct Caller {
    int rank;
    Description call;
  };
  [[noreturn]] void fail_with_mismatch(const Caller& one, const Caller& other);

  /// The call that stands for those of all ranks here, once they have opened an exchange: the first
  /// whose array has a shape, or else the first.
  [[nodiscard]] Caller model_caller() const;

  /// Breaks the group because of the exception in flight, unless the call has finished.
  void give_up();

  /// Such as `all_reduce, call 12 on group "world"`.
  [[nodiscard]] std::string where() const;

  /// Room for one pointer per rank and one more: list 0 for a reduction's sources, and list 1 for
  /// its targets.
  std::span<std::byte*> pointers(std::size_t list, std::size_t count) {
    return std::span(pointers_).subspan(list * (index(local_size()) + 1), count);
  }

 private:
  using Mark = Flags::Mark;
  enum class First : std::uint8_t { in_window, in_note, in_slot, on_board };

  static Mark opening_mark(std::uint64_t exchange) { return {Mark::Kind::exchange, exchange}; }
  [[nodiscard]] std::size_t use_of(std::size_t round) const {
    return (exchange_ % 2 * window_count) + (round % window_count);
  }
  [[nodiscard]] std::byte* board() const { return segment_.window(0, exchange_, 2); }

  void run_traced(const Signature& signature, os::FunctionRef<void()> body);
  void run_untraced(const Signature& signature, os::FunctionRef<void()> body);
  void begin(const Signature& signature);
  bool prepare(const Opening& opening);
  void publish(os::FunctionRef<void()> conclude);
  bool may_go_on();
  void meet();
  [[nodiscard]] bool are_calls_equal() const;
  void wait_for_all(Mark mark, int next = 0);
  void remind(Mark mark) const;
  void check_wait(Mark mark, os::Seconds waited, Deadline& deadline, Stall& stall);
  [[nodiscard]] std::optional<Failure> find_lost_peer() const;
  [[nodiscard]] std::vector<int> ranks_at(std::span<const int> local_ranks) const;
  [[nodiscard]] Caller caller_at(int local_rank) const;
  [[nodiscard]] int model_local_rank() const;
  void compare_calls();

  const Segment& segment_;
  Health& health_;
  Flags flags_;
  Tuning tuning_;
  Neighbourhoods neighbourhoods_;
  std::vector<std::byte*> pointers_;

  // Of the call.
  Fingerprint fingerprint_{};
  std::span<const std::uint64_t> extents_;
  std::optional<os::Seconds> call_timeout_;
  std::optional<os::Clock::time_point> broken_since_;
  std::uint64_t calls_ = 0;  ///< Started so far. Joining is the first.
  os::Seconds deferral_{0};
  bool has_begun_ = false;  ///< By start(), ahead of run().
  bool only_starts_ = false;
  bool finished_ = true;

  // Of the exchange.
  Opening opening_;
  std::uint64_t exchange_ = 0;
  std::uint64_t opened_by_all_ = 0;  ///< As far as this rank knows.
  std::uint64_t step_ = 0;
  std::uint64_t reached_by_all_ = 0;
  First first_ = First::in_window;
  bool is_published_ = false;  ///< And not yet met.
  bool goes_on_ = false;
  bool is_concluded_ = false;

  std::array<std::size_t, 2 * window_count> swapped_{};  ///< The size of such slots, or zero.
  PullChoice pull_choice_;
};

}  // namespace shoal::comm
