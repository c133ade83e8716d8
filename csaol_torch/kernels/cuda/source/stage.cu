// Ωᵀφ(Ωx) for a separable Ω, or its derivative, in two kernels. `sweep` writes the result on the
// padded image. `fold` adds the margins back, and for a network's step the momentum's terms.
#include "columns.cuh"
#include "strip.cuh"

template <class Column>
INLINE void sweep_with(const Arguments& given) {
  Strip strip(given);
  strip.fill_shared_memory();
  __syncthreads();
  Column column;
  Fetched next[ACROSS_STRIDE][READS];
  strip.fetch_line(0, next);
  strip.share_line(0, next);
  __syncthreads();
#pragma unroll 1
  for (int turn = 0; turn < strip.turns(); turn++) {
    strip.fetch_line(turn + 1, next);
    column.advance(strip.thread, turn);
    const bool in_band = turn >= 2 * TOP_HALO;
    const int row = turn >= TOP_HALO ? shared.row_positions[turn - TOP_HALO] : NOWHERE;
    if (strip.rows.starts_patch(row)) {  // the same in all threads, so it may hold barriers
      strip.thread.counts = in_band && strip.owns && strip.has_patch;
      column.respond(strip.thread, turn);
    }
    strip.send(turn, column);
    strip.share_line(turn + 1, next);
    __syncthreads();
    if (in_band) strip.write_line(turn);
    if constexpr (SENT_BUFFERS == 1) __syncthreads();
  }
  if constexpr (BACKWARD) strip.write_sums();
}

template <bool IS_BACKWARD>
struct ColumnFor {
  using Type = ForwardColumn;
};

template <>
struct ColumnFor<true> {
  using Type = BackwardColumn;
};

extern "C" __global__ void __launch_bounds__(THREADS) sweep(const Arguments given) {
  sweep_with<ColumnFor<BACKWARD>::Type>(given);
}

// `pad_adjoint` at one pixel. A *sheet* is one channel of an image, or one slice of a volume.
INLINE float folded(const Arguments& given, int sheet, int row, int column) {
  const Axis rows = rows_of(given), columns = columns_of(given);
  const auto of_plane = [&](Offset plane) {
    return rows.sum_over_copies(row, [&](int down) {
      const float* line = given.padded + (plane * rows.padded() + down) * columns.padded();
      return columns.sum_over_copies(column, [&](int across) { return line[across]; });
    });
  };
  if constexpr (VOLUME) {
    const Axis slices = slices_of(given);
    const Offset first_item = Offset(sheet / given.slices) * given.layers;
    return slices.sum_over_copies(sheet % given.slices, [&](int position) {
      float total = 0;
#pragma unroll 1
      for (int tap = 0; tap < DEPTH_TAPS; tap++) {
        const int slice = position - tap * given.dilation;
        if (!slices.starts_patch(slice)) continue;
        total += of_plane((first_item + slices.count_of(slice)) * INPUTS + tap);
      }
      return total;
    });
  } else {
    return of_plane(sheet);
  }
}

extern "C" __global__ void __launch_bounds__(FOLD_ROWS * FOLD_COLUMNS) fold(const Arguments given) {
  const int across = (given.width + FOLD_COLUMNS - 1) / FOLD_COLUMNS;
  const int down = (given.height + FOLD_ROWS - 1) / FOLD_ROWS;
  const int column = blockIdx.x % across * FOLD_COLUMNS + threadIdx.x % FOLD_COLUMNS;
  const int row = blockIdx.x / across % down * FOLD_ROWS + threadIdx.x / FOLD_COLUMNS;
  const int sheet = blockIdx.x / across / down;
  if (row >= given.height || column >= given.width) return;
  const Offset place = (Offset(sheet) * given.height + row) * given.width + column;
  float value = folded(given, sheet, row, column);
  if constexpr (STEP) {
    const int image = sheet / (VOLUME ? given.slices : CHANNELS);
    const float* weights = given.weights + image * given.weights_apart + sheet % CHANNELS;
    const float kept = weights[AT_KEPT], momentum = weights[AT_MOMENTUM];
    if constexpr (BACKWARD) {
      const float gradient = load(given.gradient, place);
      given.by_previous[place] = -momentum * gradient;
      value = kept * gradient - value;
    } else {
      value += kept * given.removed[place] - momentum * given.previous[place];
    }
  }
  store(given.result, place, value);
}
