#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/core/signature.h"
#include "comm/deadlock/stall.h"
#include "comm/shm/health.h"
#include "comm/shm/segment.h"
#include "comm/shm/tuning.h"
#include "os/function_ref.h"

namespace shoal::comm {

/// The flags and windows that one node's algorithms are written on. Its ranks are local ranks,
/// except in failures. One thread uses it at a time.
///
/// A call is one or more exchanges. An exchange starts with prepare(), may fill its first window,
/// and then calls open(), which waits for all ranks and compares their calls. Later rounds are
/// ordered by arrive() and await().
///
/// Exchanges use two sets of headers and windows in turn, so none needs a closing barrier: a rank
/// reuses a set only after all have opened the exchange in between, and so have left the one
/// before.
class Channel {
 public:
  Channel(const Segment& segment, Health& health);

  [[nodiscard]] int local_rank() const { return segment_.local_rank(); }
  [[nodiscard]] int local_size() const { return segment_.local_size(); }
  [[nodiscard]] Health& health() const { return health_; }
  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  void set_tuning(const Tuning& tuning) { tuning_ = tuning; }

  /// Runs `body` as the group's next call. An exception that leaves it breaks the group, unless the
  /// body has called finish().
  void run(const Signature& signature, os::FunctionRef<void()> body);

  /// Says that the peers need nothing more from this rank in this call.
  void finish();

  /// Those of the current call: the group's, unless it has set a timeout of its own.
  [[nodiscard]] Timeouts timeouts() const;
  void set_call_timeout(std::optional<os::Seconds> timeout) { call_timeout_ = timeout; }

  /// For the rest of this call, waits do not warn, and time out `longer` late: the ranks here may
  /// be waiting for another node, and can tell better why.
  void defer_to_others(os::Seconds longer) { deferral_ = longer; }

  /// Starts an exchange whose first round stages at most `first_bytes`, a number all ranks agree
  /// on.
  void prepare(std::size_t first_bytes) {
    turn_ = static_cast<int>(++exchange_ % 2);
    first_is_inline_ = first_bytes <= sizeof(Header::payload);
  }

  /// Where `rank` stages `round`. Rounds that are window_count apart share a window.
  [[nodiscard]] std::byte* window(int rank, std::size_t round) const {
    return first_is_inline_ && round == 0 ? note(rank)
                                          : segment_.window(rank, turn_, round % window_count);
  }

  /// A few bytes that travel with the flag of open(). They are the first window if that fits.
  [[nodiscard]] std::byte* note(int rank) const {
    return segment_.header(rank, turn_).payload.data();
  }

  /// Publishes what this rank has staged, and returns once all ranks have and their calls match.
  void open();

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

  /// Room for one pointer per rank: list 0 for a reduction's sources, and list 1 for its targets.
  std::span<std::byte*> pointers(std::size_t list) {
    return std::span(pointers_).subspan(list * index(local_size()), index(local_size()));
  }

 private:
  void run_traced(const Signature& signature, os::FunctionRef<void()> body);
  void run_untraced(const Signature& signature, os::FunctionRef<void()> body);
  template <class HasArrived>
  [[nodiscard]] int first_missing(int from, const HasArrived& has_arrived) const;
  template <class HasArrived>
  void wake_if_last(const HasArrived& has_arrived);
  template <class HasArrived>
  void wait_for_all(const HasArrived& has_arrived);
  void check_wait(os::FunctionRef<bool(int)> has_arrived, os::Seconds waited, Deadline& deadline,
                  Stall& stall);
  [[nodiscard]] std::vector<int> missing_local_ranks(os::FunctionRef<bool(int)> has_arrived) const;
  [[nodiscard]] std::optional<Failure> find_lost_peer() const;
  [[nodiscard]] std::vector<int> ranks_at(std::span<const int> local_ranks) const;
  [[nodiscard]] Caller caller_at(int local_rank) const;
  [[nodiscard]] int model_local_rank() const;
  void compare_calls();

  const Segment& segment_;
  Health& health_;
  Tuning tuning_;
  std::vector<std::byte*> pointers_;

  Fingerprint fingerprint_{};
  std::optional<os::Seconds> call_timeout_;
  std::optional<os::Clock::time_point> broken_since_;
  std::uint64_t calls_ = 0;  ///< Started so far. Joining is the first.
  std::uint64_t exchange_ = 0;
  std::uint64_t step_ = 0;
  os::Seconds deferral_{0};
  int turn_ = 0;
  bool first_is_inline_ = false;
  bool finished_ = true;
};

}  // namespace shoal::comm
