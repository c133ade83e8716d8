// A block's shared memory, and the way of the weights into it.
#pragma once
#include "shape.cuh"

// Where each weight stands in the caller's row: `Stage.weight_shapes`, then `Stage.step_shapes`.
// A potential has one coefficient for each response, 1/scale. The gate has w, c and s.
constexpr int COEFFICIENTS = GATED ? 3 : 1;
constexpr int AT_VERTICAL = 0;
constexpr int AT_COEFFICIENTS = AT_VERTICAL + DOWN * DOWN_TAPS;
constexpr int AT_PLANE_MIXER = AT_COEFFICIENTS + COEFFICIENTS * PLANES * RESPONSES;
constexpr int AT_DOWN_MIXER = AT_PLANE_MIXER + GATED * PLANES * PLANES;
constexpr int AT_ACROSS_MIXER = AT_DOWN_MIXER + GATED * DOWN * DOWN;
constexpr int AT_DEPTH_SUMS = AT_ACROSS_MIXER + GATED * ACROSS * ACROSS;
constexpr int AT_HORIZONTAL = AT_DEPTH_SUMS + SHARED_MEAN * PLANES;
constexpr int AT_INPUT_MIXER = AT_HORIZONTAL + ACROSS * ACROSS_TAPS;
constexpr int AT_KEPT = AT_INPUT_MIXER + MIXES * LINES * INPUTS;
constexpr int AT_MOMENTUM = AT_KEPT + STEP * CHANNELS;
constexpr int WEIGHTS = AT_MOMENTUM + STEP * CHANNELS;

// Each array starts at a multiple of 16 bytes, so that one load brings four of its numbers.
template <int COUNT>
struct alignas(16) Numbers {
  float numbers[COUNT];
  INLINE float& operator[](int index) { return numbers[index]; }
};

template <int ROWS, int COLUMNS>
struct alignas(16) Matrix {
  float numbers[ROWS][COLUMNS];
  INLINE float (&operator[](int row))[COLUMNS] { return numbers[row]; }

  INLINE void take(const float* given) {
    for (int n = threadIdx.x; n < ROWS * COLUMNS; n += THREADS) {
      numbers[n / COLUMNS][n % COLUMNS] = given[n];
    }
  }
};

// The backward pass keeps all the lines of a patch. One more is written while those are read.
constexpr int SLOTS = BACKWARD ? DOWN_TAPS + 1 : 2;
constexpr int SENT = ACROSS_TAPS + SHARED_MEAN;
constexpr int SENT_BUFFERS = BACKWARD ? 1 : 2;
constexpr bool MIXES_ENERGIES = GATED && PLANES > 1;
constexpr int EXCHANGED = MIXES_ENERGIES ? RESPONSES : !BACKWARD ? 1 : PLANES > 1 ? 16 : 32;
constexpr int TABLE_ROWS = MOST_BAND_ROWS + 3 * DOWN_TAPS;

struct Filters {
  Matrix<DOWN, DOWN_TAPS> vertical;
  Matrix<ACROSS, ACROSS_TAPS> horizontal;
  Numbers<DOWN> vertical_sums;
  Numbers<ACROSS> horizontal_sums;
};

struct Shared {
  // The same filters twice. With one copy, the compiler would hold them in registers from their
  // first use to their second, and spill the responses to make room.
  Filters analysis, synthesis;
  Numbers<PLANES> depth_sums;
  Matrix<DOWN, ACROSS> coefficients[COEFFICIENTS][PLANES];
  Matrix<PLANES, PLANES> plane_mixer;
  Matrix<DOWN, DOWN> down_mixer;
  Matrix<ACROSS, ACROSS> across_mixer;
  Matrix<LINES, INPUTS> input_mixer;

  Offset input_starts[INPUTS];
  int row_positions[TABLE_ROWS];
  int row_sources[TABLE_ROWS];

  float lines[SLOTS][SOURCES][LINES][ACROSS_STRIDE][LANES];
  // What each patch gives to its column `tap`, and last to the shared mean.
  float sent[SENT_BUFFERS][STREAMS][PLANES][SENT][LANES];
  // Between planes, and into `sums`. The four unused lanes put the rows into different banks.
  Numbers<LANES + 4> exchanged[PLANES][EXCHANGED];
  float sums[BACKWARD ? PLANES : 1][BACKWARD ? WEIGHTS : 1];
};

__shared__ Shared shared;

template <int FILTERS, int TAPS>
INLINE void take_sums(Numbers<FILTERS>& sums, const float* filters) {
  for (int filter = threadIdx.x; filter < FILTERS; filter += THREADS) {
    float total = 0;
    EACH(tap, TAPS) total += filters[filter * TAPS + tap];
    sums[filter] = total;
  }
}

INLINE void take_filters(Filters& filters, const float* given) {
  filters.vertical.take(given + AT_VERTICAL);
  filters.horizontal.take(given + AT_HORIZONTAL);
  take_sums<DOWN, DOWN_TAPS>(filters.vertical_sums, given + AT_VERTICAL);
  take_sums<ACROSS, ACROSS_TAPS>(filters.horizontal_sums, given + AT_HORIZONTAL);
}

INLINE void take_weights(const float* given) {
  take_filters(shared.analysis, given);
  take_filters(shared.synthesis, given);
  if constexpr (SHARED_MEAN) take_sums<PLANES, 1>(shared.depth_sums, given + AT_DEPTH_SUMS);
  for (int n = 0; n < COEFFICIENTS * PLANES; n++) {
    shared.coefficients[n / PLANES][n % PLANES].take(given + AT_COEFFICIENTS + n * RESPONSES);
  }
  if constexpr (GATED) {
    shared.plane_mixer.take(given + AT_PLANE_MIXER);
    shared.down_mixer.take(given + AT_DOWN_MIXER);
    shared.across_mixer.take(given + AT_ACROSS_MIXER);
  }
  if constexpr (MIXES) shared.input_mixer.take(given + AT_INPUT_MIXER);
}

// A thread's place in its block.
struct Thread {
  int plane, lane;
  bool counts;  // whether the gradients of its responses are this block's to add

  // The first lane of its patch. The last lanes have none; they repeat one, and send nothing.
  INLINE int left() const { return min(lane, LANES - 1 - SIDE_HALO); }
  INLINE float pixel(const float (&line)[ACROSS_STRIDE][LANES], int tap) const {
    return line[tap % ACROSS_STRIDE][left() + tap / ACROSS_STRIDE];
  }
  INLINE int mean_line() const { return SHARED_MEAN ? PLANES : plane; }
  // The share of a patch's mean that its plane holds.
  INLINE float depth_sum() const { return SHARED_MEAN ? shared.depth_sums[plane] : 1.f; }
};

// Add `value(n)` of every thread of a plane to the gradient of weight `place(n)`. Each sum is taken
// by one thread in a fixed order, so it needs no atomics and has the same bits in every run.
template <int COUNT, class Value, class Place>
INLINE void tally(const Thread& thread, Value value, Place place) {
  auto& rows = shared.exchanged[thread.plane];
  EACH(chunk, (COUNT + EXCHANGED - 1) / EXCHANGED) {
    const int first = chunk * EXCHANGED, count = min(EXCHANGED, COUNT - first);
    EACH(n, EXCHANGED) {
      if (n < count) rows[n][thread.lane] = thread.counts ? value(first + n) : 0.f;
    }
    __syncthreads();
#pragma unroll 1
    for (int n = thread.lane; n < count; n += LANES) {
      float totals[4] = {};
#pragma unroll 4
      for (int lane = 0; lane < LANES; lane += 4) EACH(k, 4) totals[k] += rows[n][lane + k];
      shared.sums[thread.plane][place(first + n)] += totals[0] + totals[1] + totals[2] + totals[3];
    }
    __syncthreads();
  }
}

template <int COUNT, class Value>
INLINE void tally_from(int start, const Thread& thread, Value value) {
  tally<COUNT>(thread, value, [&](int n) { return start + n; });
}
