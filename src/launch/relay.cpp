#include "launch/relay.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "os/streams.h"

namespace shoal::launch {
namespace {

// A prompt or a progress bar is shown after this long, though its line is unfinished.
constexpr os::Seconds time_to_finish_line{0.1};

std::size_t slot_of(int destination) { return destination == os::standard_output ? 0 : 1; }

}  // namespace

Relay::Relay(const Job& job)
    : job_(job),
      is_terminal_{os::is_terminal(os::standard_output), os::is_terminal(os::standard_error)},
      one_destination_(os::are_same_file(os::standard_output, os::standard_error)) {}

std::uint64_t Relay::descriptors_per_rank() const {
  return (one_destination_ ? 1 : 2) + (job_.log_directory.empty() ? 0 : 1);
}

std::array<os::Fd, 2> Relay::add_rank() {
  const std::size_t rank = streams_.empty() ? 0 : streams_.back().rank + 1;
  if (!job_.log_directory.empty()) {
    logs_.push_back({os::open_to_append(job_.log_directory / fmt::format("rank-{}.log", rank))});
  }
  const auto add = [&](int destination) {
    os::Pipe pipe = os::make_pipe_like(destination, tag_of(rank).size());
    streams_.push_back({std::move(pipe.read_end), rank, destination});
    return std::move(pipe.write_end);
  };
  os::Fd output = add(os::standard_output);
  // One pipe for both keeps a rank's lines in their order.
  os::Fd error = one_destination_ ? os::duplicate(output) : add(os::standard_error);
  return {std::move(output), std::move(error)};
}

bool Relay::run(const os::Fd& orders) {
  std::string last_words;
  for (;;) {
    if (!read_ready(orders, show_stale_lines())) continue;
    const std::string words = os::read_some(orders.get());
    if (words.empty()) break;
    last_words += words;
  }
  for (std::size_t stream = 0; stream < streams_.size(); ++stream) drain(stream);
  const std::string notes =
      (loss_.empty() ? "" : loss_ + "\n") + (last_words.empty() ? "" : last_words + "\n");
  os::write_all(os::standard_error,
                merger_for(os::standard_error).merge(streams_.size(), "shoal: ", notes));
  return loss_.empty();
}

// A process that outlives the job may never stop writing, so this takes what a pipe can hold.
void Relay::drain(std::size_t number) {
  constexpr std::size_t largest_pipe = std::size_t{1} << 20U;
  Stream& stream = streams_[number];
  std::size_t taken = 0;
  while (taken <= largest_pipe &&
         !os::readable(std::array{stream.fd.get()}, os::Seconds(0)).empty())
    taken += read(number);
  pass_on(number, stream.buffer.flush());
}

bool Relay::has_writers() const { return !descriptors_in_use().empty(); }

void Relay::run_to_the_end() {
  std::set<int> kept;
  while (has_writers()) {
    if (auto needed = descriptors_in_use(); needed != kept) {
      kept = std::move(needed);
      os::close_all_but(kept);
    }
    read_ready({}, show_stale_lines());
  }
}

std::set<int> Relay::descriptors_in_use() const {
  std::set<int> fds;
  for (const Stream& stream : streams_) {
    if (!stream.fd) continue;
    fds.insert({stream.fd.get(), stream.destination});
    if (!logs_.empty()) fds.insert(logs_[stream.rank].file.get());
  }
  return fds;
}

// Returns whether `orders` is ready too.
bool Relay::read_ready(const os::Fd& orders, os::Seconds timeout) {
  std::vector<int> fds;
  for (const Stream& stream : streams_) fds.push_back(stream.fd.get());
  fds.push_back(orders.get());
  std::vector<std::size_t> ready = os::readable(fds, timeout);
  const bool has_orders = std::erase(ready, streams_.size()) > 0;
  for (const std::size_t stream : ready) read(stream);
  return has_orders;
}

// Elsewhere than on a terminal, only if no other stream could come between a line's parts.
bool Relay::may_show_any_line(const Stream& stream) const {
  return is_terminal_.at(slot_of(stream.destination)) ||
         (job_.ranks == 1 && (one_destination_ || logs_.empty()));
}

// Returns how soon to look again.
os::Seconds Relay::show_stale_lines() {
  os::Seconds timeout = os::forever;
  const auto now = os::Clock::now();
  for (std::size_t number = 0; number < streams_.size(); ++number) {
    Stream& stream = streams_[number];
    const bool shows_any = may_show_any_line(stream);
    if (shows_any ? stream.buffer.empty() : !stream.buffer.is_redrawn()) continue;
    timeout = time_to_finish_line;
    if (now - stream.line_start < time_to_finish_line) continue;
    // What a busy writer has put after its bar may be the start of an ordinary line.
    const bool shows_all = shows_any || now - stream.last_read >= time_to_finish_line;
    pass_on(number, shows_all ? stream.buffer.flush() : stream.buffer.flush_overdrawn());
    stream.line_start = now;
  }
  return timeout;
}

// Returns how many bytes it got.
std::size_t Relay::read(std::size_t number) {
  Stream& stream = streams_[number];
  const std::string bytes = os::read_some(stream.fd.get());
  if (bytes.empty()) {
    stream.fd = {};
    pass_on(number, stream.buffer.flush());
    return 0;
  }
  const bool was_empty = stream.buffer.empty();
  const std::string lines = stream.buffer.add(bytes);
  stream.last_read = os::Clock::now();
  if (was_empty || !lines.empty()) stream.line_start = stream.last_read;
  pass_on(number, lines);
  return bytes.size();
}

void Relay::pass_on(std::size_t number, std::string_view text) {
  Stream& stream = streams_[number];
  if (!logs_.empty()) {
    Log& log = logs_[stream.rank];
    if (log.file && !os::write_all(log.file.get(), log.merger.merge(number, "", text))) {
      note_loss(fmt::format("the log of rank {}", stream.rank));
      log.file = {};
    }
  }
  // If the reader has gone, the rank learns of it as it would without shoal in between.
  if (!os::write_all(stream.destination,
                     merger_for(stream.destination).merge(number, tag_of(stream.rank), text))) {
    if (errno != EPIPE) note_loss("the ranks' output");
    stream.fd = {};
  }
}

std::string Relay::tag_of(std::size_t rank) const {
  return job_.tag ? fmt::format("[{}] ", rank) : "";
}

void Relay::note_loss(std::string_view what) {
  const std::string reason = std::generic_category().message(errno);
  if (loss_.empty()) loss_ = fmt::format("could not write all of {}: {}", what, reason);
}

LineMerger& Relay::merger_for(int destination) {
  return mergers_.at(one_destination_ ? 0 : slot_of(destination));
}

}  // namespace shoal::launch
