// What one thread does as it walks down its column. At each row it takes a line, forms the
// responses of the patch that this line completes, and gives up the patch's top row, which no later
// patch touches.
#pragma once
#include "influence.cuh"

template <int COUNT>
INLINE void shift_up(float (&ring)[COUNT]) {
  EACH(k, COUNT) ring[k] = k + 1 < COUNT ? ring[min(k + 1, COUNT - 1)] : 0.f;
}

template <int ROWS, int COLUMNS>
INLINE void shift_up(float (&ring)[ROWS][COLUMNS]) {
  EACH(k, ROWS) EACH(n, COLUMNS) ring[k][n] = k + 1 < ROWS ? ring[min(k + 1, ROWS - 1)][n] : 0.f;
}

INLINE float line_sum(const Thread& thread, int turn, int source) {
  const auto& line = shared.lines[turn % SLOTS][source][thread.mean_line()];
  float total = 0;
  EACH(t, ACROSS_TAPS) total += thread.pixel(line, t);
  return total;
}

// A row of this thread's patch less `centre`, and its responses to the horizontal filters.
struct FilteredRow {
  float pixels[ACROSS_TAPS], bands[ACROSS];

  INLINE FilteredRow(const Thread& thread, int turn, int source, float centre) {
    const auto& line = shared.lines[turn % SLOTS][source][thread.plane];
    EACH(t, ACROSS_TAPS) pixels[t] = thread.pixel(line, t) - centre;
    EACH(a, ACROSS) {
      bands[a] = 0;
      EACH(t, ACROSS_TAPS) bands[a] += shared.analysis.horizontal[a][t] * pixels[t];
    }
  }
};

// Each line is filtered horizontally once, and waits in a ring of registers for the vertical
// filters. So do the transposes on their way back. Zero mean is a correction of rank one.
struct ForwardColumn {
  float bands[DOWN_TAPS][ACROSS] = {}, line_sums[DOWN_TAPS] = {};
  float pending[DOWN_TAPS][ACROSS] = {}, pending_mean[DOWN_TAPS] = {};

  INLINE void advance(const Thread& thread, int turn) {
    shift_up(bands), shift_up(line_sums), shift_up(pending), shift_up(pending_mean);
    const FilteredRow row(thread, turn, 0, 0.f);
    EACH(a, ACROSS) bands[DOWN_TAPS - 1][a] = row.bands[a];
    if constexpr (ZERO_MEAN) line_sums[DOWN_TAPS - 1] = line_sum(thread, turn, 0);
  }

  INLINE void respond(const Thread& thread, int) {
    const float mean_share = -MEAN_WEIGHT * thread.depth_sum();
    float mean = 0;
    EACH(k, DOWN_TAPS) mean += line_sums[k];
    mean *= mean_share;
    Filters& analysis = shared.analysis;
    Responses z;
    EACH_RESPONSE {
      z[d][a] = ZERO_MEAN ? analysis.vertical_sums[d] * (mean * analysis.horizontal_sums[a]) : 0.f;
      EACH(k, DOWN_TAPS) z[d][a] += analysis.vertical[d][k] * bands[k][a];
    }
    influence(thread, z);
    Filters& synthesis = shared.synthesis;
    EACH_RESPONSE EACH(k, DOWN_TAPS) pending[k][a] += synthesis.vertical[d][k] * z[d][a];
    if constexpr (ZERO_MEAN) {
      float by_band[ACROSS] = {}, returned = 0;
      EACH_RESPONSE by_band[a] += synthesis.vertical_sums[d] * z[d][a];
      EACH(a, ACROSS) returned += synthesis.horizontal_sums[a] * by_band[a];
      EACH(k, DOWN_TAPS) pending_mean[k] += mean_share * returned;
    }
  }

  INLINE float finished(int, int tap) const {
    float total = 0;
    EACH(a, ACROSS) total += shared.synthesis.horizontal[a][tap] * pending[0][a];
    return total;
  }

  INLINE float finished_mean(int) const { return pending_mean[0]; }
};

// Two sources' rings would not fit the registers beside the gradients, so this one reads whole
// patches from shared memory, and filters each line again for each of its patches.
struct BackwardColumn {
  float pending[STREAMS][DOWN_TAPS][ACROSS_TAPS] = {}, pending_mean[STREAMS][DOWN_TAPS] = {};
  float by_depth_sum = 0;

  INLINE void advance(const Thread&, int) {
    EACH(stream, STREAMS) shift_up(pending[stream]), shift_up(pending_mean[stream]);
  }

  // Returns the patch's mean.
  INLINE float analyse(const Thread& thread, int top, int source, Responses& z) const {
    float mean = 0;
    if constexpr (ZERO_MEAN) EACH(k, DOWN_TAPS) mean += line_sum(thread, top + k, source);
    mean *= MEAN_WEIGHT;
    EACH_RESPONSE z[d][a] = 0;
    EACH(k, DOWN_TAPS) {
      const FilteredRow row(thread, top + k, source, mean * thread.depth_sum());
      EACH_RESPONSE z[d][a] += shared.analysis.vertical[d][k] * row.bands[a];
    }
    return mean;
  }

  struct FilterGradients {
    float vertical[DOWN][DOWN_TAPS] = {}, horizontal[ACROSS][ACROSS_TAPS] = {};
  };

  // The transpose of `analyse`, given the gradient of that source's responses.
  template <int SOURCE>
  INLINE void synthesise(const Thread& thread, int top, float mean, const Responses& by_responses,
                         FilterGradients& by) {
    constexpr bool SENDS = SOURCE < STREAMS;
    float returned = 0;
    EACH(k, DOWN_TAPS) {
      const FilteredRow row(thread, top + k, SOURCE, mean * thread.depth_sum());
      float by_band[ACROSS] = {};
      EACH_RESPONSE {
        by_band[a] += shared.synthesis.vertical[d][k] * by_responses[d][a];
        by.vertical[d][k] += row.bands[a] * by_responses[d][a];
      }
      EACH(t, ACROSS_TAPS) {
        float by_pixel = 0;
        EACH(a, ACROSS) {
          by_pixel += shared.synthesis.horizontal[a][t] * by_band[a];
          by.horizontal[a][t] += row.pixels[t] * by_band[a];
        }
        if constexpr (SENDS) pending[SOURCE][k][t] += by_pixel;
        returned += by_pixel;
      }
    }
    if constexpr (SHARED_MEAN) by_depth_sum -= mean * returned;
    if constexpr (ZERO_MEAN && SENDS) {
      EACH(k, DOWN_TAPS) pending_mean[SOURCE][k] -= MEAN_WEIGHT * thread.depth_sum() * returned;
    }
  }

  INLINE void respond(const Thread& thread, int turn) {
    const int top = turn - (DOWN_TAPS - 1);
    Responses z, q;
    const float image_mean = analyse(thread, top, 0, z);
    const float gradient_mean = analyse(thread, top, 1, q);
    influence_backward(thread, z, q);
    FilterGradients by;
    by_depth_sum = 0;
    synthesise<0>(thread, top, image_mean, z, by);
    synthesise<1>(thread, top, gradient_mean, q, by);
    tally_from<DOWN * DOWN_TAPS>(AT_VERTICAL, thread, [&](int n) {
      return by.vertical[n / DOWN_TAPS][n % DOWN_TAPS];
    });
    tally_from<ACROSS * ACROSS_TAPS>(AT_HORIZONTAL, thread, [&](int n) {
      return by.horizontal[n / ACROSS_TAPS][n % ACROSS_TAPS];
    });
    if constexpr (SHARED_MEAN) {
      tally_from<1>(AT_DEPTH_SUMS + thread.plane, thread, [&](int) { return by_depth_sum; });
    }
  }

  INLINE float finished(int stream, int tap) const { return pending[stream][0][tap]; }
  INLINE float finished_mean(int stream) const { return pending_mean[stream][0]; }
};
