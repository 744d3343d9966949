// Times shoal's collectives beside the MPI that this program is linked to, in the same processes.
//
// Usage: mpirun -n N collectives_MPI SECONDS OPERATION BYTES...
// Prints a line per size and contender: "operation bytes contender median-seconds".
#include <fmt/format.h>
#include <mpi.h>
#include <shoal/shoal.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Floats = std::span<float>;

// Small whole numbers, so that sums are exact in any order.
float input_at(int rank, int call, std::size_t position) {
  return static_cast<float>(static_cast<int>(position & 1023U) + (call & 255) + rank);
}

struct Contender {
  std::string name;
  Floats in;
  Floats out;
  std::function<void()> call;
  std::vector<double> seconds{};
};

// The arrays of one operation at one size, and all the ways to run it. `count` is the length of the
// larger array. MPI gets each of its forms that does the same work.
class Contest {
 public:
  Contest(const shoal::Group& world, const std::string& operation, std::size_t bytes)
      : world_(world),
        operation_(operation),
        part_(std::max<std::size_t>(bytes / sizeof(float) / ranks(), 1)),
        count_(operation == "all_gather" || operation == "reduce_scatter" ? part_ * ranks()
                                                                          : bytes / sizeof(float)),
        first_(count_),
        second_(count_),
        parts_(ranks(), static_cast<int>(part_)) {
    if (operation == "all_reduce") {
      enter_all_reduce(first_);
    } else if (operation == "all_reduce_empty") {
      shared_ = world.empty<float>(count_);
      enter_all_reduce(shared_);
    } else if (operation == "broadcast") {
      enter_broadcast();
    } else if (operation == "all_gather") {
      enter_all_gather();
    } else if (operation == "reduce_scatter") {
      enter_reduce_scatter();
    } else if (operation == "background") {
      enter_background();
    } else if (operation == "exchange") {
      enter_exchange();
    } else if (operation == "ping_pong") {
      enter_ping_pong();
    } else {
      throw std::invalid_argument("unknown operation " + operation);
    }
  }

  // Contenders take turns, a short burst each, until the time is used up.
  void run(double seconds) {
    const int burst = static_cast<int>(std::clamp<std::size_t>((1U << 20U) / count_, 2, 50));
    const auto start = Clock::now();
    int go_on = 1;
    for (int turn = 0; go_on != 0 || turn < 5; ++turn) {
      for (Contender& contender : contenders_) {
        time_one_call(contender);  // Warms the caches with this contender's memory.
        for (int call = 0; call < burst; ++call)
          contender.seconds.push_back(time_one_call(contender));
      }
      go_on = std::chrono::duration<double>(Clock::now() - start).count() < seconds ? 1 : 0;
      MPI_Bcast(&go_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
  }

  // A call takes as long as its slowest rank.
  void report(std::size_t bytes) {
    for (Contender& contender : contenders_) {
      std::vector<double>& seconds = contender.seconds;
      MPI_Allreduce(MPI_IN_PLACE, seconds.data(), static_cast<int>(seconds.size()), MPI_DOUBLE,
                    MPI_MAX, MPI_COMM_WORLD);
      std::ranges::sort(seconds);
      if (world_.rank() == 0) {
        fmt::print("{} {} {} {:.4g}\n", operation_, bytes, contender.name,
                   seconds[seconds.size() / 2]);
      }
    }
  }

 private:
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(world_.size()); }
  [[nodiscard]] std::size_t own_start() const {
    return part_ * static_cast<std::size_t>(world_.rank());
  }

  void enter_all_reduce(Floats data) {
    const auto with = [this](const void* in, float* out) {
      return [=, count = static_cast<int>(count_)] {
        MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      };
    };
    contenders_ = {
        {"shoal", data, data, [this, data] { world_.all_reduce(data); }},
        {"mpi-in-place", first_, first_, with(MPI_IN_PLACE, first_.data())},
        {"mpi", first_, second_, with(first_.data(), second_.data())},
    };
    expected_ = [this](std::size_t position) { return sum_at(position); };
  }

  void enter_broadcast() {
    contenders_ = {
        {"shoal", first_, first_, [this] { world_.broadcast(first_, 0); }},
        {"mpi", first_, first_,
         [this] {
           MPI_Bcast(first_.data(), static_cast<int>(count_), MPI_FLOAT, 0, MPI_COMM_WORLD);
         }},
    };
    expected_ = [this](std::size_t position) { return input_at(0, calls_, position); };
  }

  void enter_all_gather() {
    const Floats in = Floats(first_).first(part_);
    const auto with = [this](const void* from) {
      return [this, from] {
        MPI_Allgather(from, parts_[0], MPI_FLOAT, second_.data(), parts_[0], MPI_FLOAT,
                      MPI_COMM_WORLD);
      };
    };
    contenders_ = {
        {"shoal", in, second_, [this, in] { world_.all_gather(in, second_); }},
        {"mpi", in, second_, with(in.data())},
    };
    expected_ = [this](std::size_t position) {
      return input_at(static_cast<int>(position / part_), calls_, position % part_);
    };
  }

  void enter_reduce_scatter() {
    const Floats out = Floats(second_).first(part_);
    contenders_ = {
        {"shoal", first_, out, [this, out] { world_.reduce_scatter(first_, out); }},
        {"mpi-block", first_, out,
         [this] {
           MPI_Reduce_scatter_block(first_.data(), second_.data(), parts_[0], MPI_FLOAT, MPI_SUM,
                                    MPI_COMM_WORLD);
         }},
        {"mpi", first_, out,
         [this] {
           MPI_Reduce_scatter(first_.data(), second_.data(), parts_.data(), MPI_FLOAT, MPI_SUM,
                              MPI_COMM_WORLD);
         }},
    };
    expected_ = [this](std::size_t position) { return sum_at(own_start() + position); };
  }

  void enter_background() {
    const auto with = [this](const void* in, float* out) {
      return [=, count = static_cast<int>(count_)] {
        MPI_Request request{};
        MPI_Iallreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
      };
    };
    contenders_ = {
        {"shoal", first_, first_, [this] { world_.all_reduce_async(first_).wait(); }},
        {"mpi-in-place", first_, first_, with(MPI_IN_PLACE, first_.data())},
        {"mpi", first_, second_, with(first_.data(), second_.data())},
    };
    expected_ = [this](std::size_t position) { return sum_at(position); };
  }

  // Each rank sends to the next, and receives from the one before.
  void enter_exchange() {
    const int next = (world_.rank() + 1) % world_.size();
    const int before = (world_.rank() + world_.size() - 1) % world_.size();
    const int count = static_cast<int>(count_);
    contenders_ = {
        {"shoal", first_, second_,
         [=, this] {
           const auto received = world_.recv_async(second_, before);
           shoal::wait_all(received, world_.send_async(first_, next));
         }},
        {"mpi", first_, second_,
         [=, this] {
           std::array<MPI_Request, 2> both{};
           std::array<MPI_Status, 2> statuses;
           MPI_Irecv(second_.data(), count, MPI_FLOAT, before, 0, MPI_COMM_WORLD, &both.front());
           MPI_Isend(first_.data(), count, MPI_FLOAT, next, 0, MPI_COMM_WORLD, &both.back());
           MPI_Waitall(2, both.data(), statuses.data());
         }},
    };
    expected_ = [=, this](std::size_t position) { return input_at(before, calls_, position); };
  }

  // An even rank sends to the next, which sends what it got back.
  void enter_ping_pong() {
    if (world_.size() % 2 != 0) throw std::invalid_argument("ping_pong needs pairs of ranks");
    const bool serves = world_.rank() % 2 == 0;
    const int other = serves ? world_.rank() + 1 : world_.rank() - 1;
    const int count = static_cast<int>(count_);
    const Floats in = serves ? Floats(first_) : Floats();
    contenders_ = {
        {"shoal", in, second_,
         [=, this] {
           if (serves) world_.send(first_, other);
           world_.recv(second_, other);
           if (!serves) world_.send(second_, other);
         }},
        {"mpi", in, second_,
         [=, this] {
           if (serves) MPI_Send(first_.data(), count, MPI_FLOAT, other, 0, MPI_COMM_WORLD);
           MPI_Recv(second_.data(), count, MPI_FLOAT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
           if (!serves) MPI_Send(second_.data(), count, MPI_FLOAT, other, 0, MPI_COMM_WORLD);
         }},
    };
    expected_ = [=, this](std::size_t position) {
      return input_at(serves ? world_.rank() : other, calls_, position);
    };
  }

  [[nodiscard]] float sum_at(std::size_t position) const {
    const int size = world_.size();
    const int of_ranks = size * (size - 1) / 2;
    return (input_at(0, calls_, position) * static_cast<float>(size)) +
           static_cast<float>(of_ranks);
  }

  double time_one_call(const Contender& contender) {
    const int call = ++calls_;
    const int rank = world_.rank();
    for (std::size_t at = 0; at < contender.in.size(); ++at)
      contender.in[at] = input_at(rank, call, at);
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = Clock::now();
    contender.call();
    const auto end = Clock::now();
    MPI_Barrier(MPI_COMM_WORLD);
    for (std::size_t at = 0; at < contender.out.size(); ++at) {
      if (contender.out[at] != expected_(at)) {
        throw std::runtime_error(
            fmt::format("{}: {} is wrong at {}", operation_, contender.name, at));
      }
    }
    return std::chrono::duration<double>(end - start).count();
  }

  shoal::Group world_;
  std::string operation_;
  std::size_t part_;
  std::size_t count_;
  std::vector<float> first_;
  std::vector<float> second_;
  std::vector<int> parts_;
  shoal::SharedArray<float> shared_;
  std::vector<Contender> contenders_;
  std::function<float(std::size_t)> expected_;
  int calls_ = 0;
};

void run(std::span<const std::string> arguments) {
  if (arguments.size() < 3) throw std::invalid_argument("expected SECONDS OPERATION BYTES...");
  const shoal::Group world = shoal::world();
  for (const std::string& size : arguments.subspan(2)) {
    Contest contest(world, arguments[1], std::stoul(size));
    contest.run(std::stod(arguments[0]));
    contest.report(std::stoul(size));
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    run(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
