#pragma once

#include <cstdint>
#include <memory>
#include <thread>

#include "bindings/module.h"
#include "pool/parent/engine.h"
#include "pool/parent/feed.h"

namespace shoal::python {

/// Counts the time since `start` as spent on pickling, if `job` is a map.
inline void count_pickling(const pool::Job& job, double start) {
  if (sched::Traffic* traffic = job.job_log.traffic()) {
    traffic->pickling.fetch_add(os::now() - start, std::memory_order_relaxed);
  }
}

/// A job's items on their way out, and its results on their way back. One thread at a time may feed
/// it.
///
/// A signal handler can only run where this calls Python code. If it raises there while results are
/// collected, the next call goes on with the same result.
class PythonJob {
 public:
  PythonJob(std::shared_ptr<pool::Engine> engine, std::shared_ptr<pool::Job> job);
  PythonJob(const PythonJob&) = delete;
  PythonJob& operator=(const PythonJob&) = delete;
  ~PythonJob();

  [[nodiscard]] pool::Dispatcher& dispatcher() const { return engine_->dispatcher(); }
  [[nodiscard]] const std::shared_ptr<pool::Job>& job() const { return job_; }
  [[nodiscard]] bool is_inherited() const { return engine_->is_inherited(); }
  [[nodiscard]] std::uint64_t collected() const { return collected_; }
  [[nodiscard]] bool has_room() const { return dispatcher().room_for(*job_) != 0; }

  /// An item that cannot be read or sent goes as an empty message, and `unsent` is called with its
  /// index and its error.
  void send_only_item(nb::handle item, nb::handle dumps, nb::handle unsent);
  void prepare_to_feed(nb::handle pickler, bool may_block, bool are_settled, std::uint64_t span);
  /// Sends one batch of items, and more until `seconds` have passed.
  pool::Feeding feed(nb::handle iterator, nb::handle unsent, double seconds);

  void wait(double timeout) const;
  /// Puts each value into the list, at its index or in order of arrival. For any other result, it
  /// puts there what `fail` returns. Returns whether all have come.
  bool collect(nb::handle values, nb::handle fail);

  /// For a stream: whether the next value is in the list, and that value, which leaves it.
  [[nodiscard]] bool has_next(nb::handle values) const;
  nb::object take_next(nb::handle values);

 private:
  struct Sending;
  struct Receiving;

  pool::Feeding feed_batch(nb::handle iterator, nb::handle unsent);
  void count_feeding(double start);
  nb::object value_of(const pool::Result& result, nb::handle fail);
  void store(nb::handle values, std::uint64_t place, nb::object value) const;

  std::shared_ptr<pool::Engine> engine_;
  std::shared_ptr<pool::Job> job_;
  // A program may have a million calls that wait, so these two exist only while they are needed.
  std::unique_ptr<Sending> sending_;
  std::unique_ptr<Receiving> receiving_;
  std::thread::id collector_;
  std::uint64_t collected_ = 0;
  std::uint64_t used_ = 0;
  std::uint64_t first_place_ = 0;  ///< Of the list's first entry.
  bool is_fed_ = false;
  bool are_last_ = false;
};

}  // namespace shoal::python
